package verify

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

const (
	// RunLabel is on every object of a run, and has its id.
	RunLabel = "fabricwire.io/verify"

	agentContainer = "verify"
	agentDir       = "/fabricwire-verify"
)

func (r *run) name() string { return "fabricwire-verify-" + r.id }

func (r *run) selector() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: RunLabel + "=" + r.id}
}

func (r *run) meta(name string, owners ...metav1.OwnerReference) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: r.Namespace, Labels: map[string]string{RunLabel: r.id}, OwnerReferences: owners}
}

// claimsOf asks for each card by its index, which leaves the scheduler nothing to search. It takes all
// of a card's shares, so that the counters show no other pod's traffic.
func (r *run) claimsOf(s *site, owner metav1.OwnerReference) (claims []*resourceapi.ResourceClaim) {
	for entries := range slices.Chunk(s.claims, resourceapi.DeviceRequestsMaxSize) {
		claim := &resourceapi.ResourceClaim{ObjectMeta: r.meta(fmt.Sprintf("%s-%d", s.pod, len(claims)), owner)}
		for i, e := range entries {
			request := &resourceapi.ExactDeviceRequest{
				DeviceClassName: api.Pool{Name: e.pool}.DeviceClass(),
				Selectors: []resourceapi.DeviceSelector{{CEL: &resourceapi.CELDeviceSelector{Expression: fmt.Sprintf(
					"device.attributes[%q].%s == %d && device.attributes[%[1]q].%[4]s == %[5]q", r.Driver, api.IndexAttribute, e.index, api.TypeAttribute, e.kind)}}},
			}
			if e.shares > 0 {
				request.Capacity = &resourceapi.CapacityRequirements{Requests: map[resourceapi.QualifiedName]resource.Quantity{
					api.SharesCapacity: *resource.NewQuantity(int64(e.shares), resource.DecimalSI),
				}}
			}
			claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, resourceapi.DeviceRequest{Name: fmt.Sprint("card-", i), Exactly: request})
		}
		claims = append(claims, claim)
	}
	return claims
}

// podSpec is restricted, and has no rights. An init container copies fabricwire into the user's image.
func (r *run) podSpec() corev1.PodSpec {
	restricted := &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}
	// With no request, a LimitRange would add one, for which the scheduler might evict.
	nothing := func() corev1.ResourceRequirements {
		return corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: {}, corev1.ResourceMemory: {}}, Limits: corev1.ResourceList{}}
	}
	program := corev1.VolumeMount{Name: "program", MountPath: agentDir}
	command := []string{agentDir + "/fabricwire", "verify-agent", "--key-digest=" + wire.Digest(r.key)}
	for _, code := range r.Ignore {
		command = append(command, "--ignore="+code)
	}
	spec := corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(2)),
		// This frees the cards even where no controller ends the lease.
		ActiveDeadlineSeconds:        new(seconds(r.Timeout + r.Lease)),
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		InitContainers: []corev1.Container{{
			Name: "copy", Image: r.AgentImage, ImagePullPolicy: corev1.PullIfNotPresent, Args: []string{"check", "--install=" + agentDir},
			SecurityContext: restricted, Resources: nothing(), VolumeMounts: []corev1.VolumeMount{program},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
		Containers: []corev1.Container{{
			Name: agentContainer, Image: r.Image, Command: command, Stdin: true,
			Env:             []corev1.EnvVar{{Name: "FI_EFA_USE_HUGE_PAGE", Value: "0"}},
			SecurityContext: restricted, Resources: nothing(), VolumeMounts: []corev1.VolumeMount{program},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
		Volumes: []corev1.Volume{{Name: program.Name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
	}
	if r.User != ClusterUser {
		spec.SecurityContext.RunAsUser = &r.User
	}
	for _, name := range r.PullSecrets {
		spec.ImagePullSecrets = append(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	return spec
}

func (r *run) podOf(s *site, claims []*resourceapi.ResourceClaim, owner metav1.OwnerReference) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: r.meta(s.pod, owner), Spec: r.podSpec()}
	pod.Annotations = r.Annotations
	spec, resources := &pod.Spec, &pod.Spec.Containers[0].Resources
	spec.Tolerations = []corev1.Toleration{{Key: api.GateTaint, Operator: corev1.TolerationOpExists}}
	for _, taint := range s.taints {
		if taint.Key != api.GateTaint {
			spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect})
		}
	}
	for name, count := range s.limits {
		resources.Limits[name] = *resource.NewQuantity(count, resource.DecimalSI)
	}
	for i, claim := range claims {
		name := fmt.Sprint("cards-", i)
		spec.ResourceClaims = append(spec.ResourceClaims, corev1.PodResourceClaim{Name: name, ResourceClaimName: &claim.Name})
		resources.Claims = append(resources.Claims, corev1.ResourceClaim{Name: name})
	}
	// Only claims need the scheduler, which would evict for a limit if a pod of lower priority had just taken the cards.
	if len(claims) == 0 {
		spec.NodeName = s.Name
		return pod
	}
	spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{s.Name}},
		}}},
	}}}
	return pod
}
