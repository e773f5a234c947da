package lab

import (
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// The chart's device classes.
const (
	EFAClass  = "efa.fabricwire.io"
	RDMAClass = "rdma.fabricwire.io"
)

// EFAResource is the extended resource of the chart's EFA class.
const EFAResource corev1.ResourceName = "vpc.amazonaws.com/efa"

// Pod returns a pod that meets the restricted Pod Security Standard. Its one container, "main", runs the
// probe and names the given ResourceClaims.
func Pod(namespace, name string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: corev1.PodSpec{
			Containers:                    []corev1.Container{Container("main", claims...)},
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(1)),
		},
	}
	for _, claim := range claims {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: claim, ResourceClaimName: &claim})
	}
	return pod
}

// LimitPod returns a Pod that asks for count EFAs as a resource limit.
func LimitPod(namespace, name string, count int64) *corev1.Pod {
	pod := Pod(namespace, name)
	pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{EFAResource: *resource.NewQuantity(count, resource.DecimalSI)}
	return pod
}

// Select leaves the scheduler only this node for a pod, and returns the pod.
func (n *Node) Select(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: n.Name}
	return pod
}

// Container returns a restricted container that runs the probe and names the given claims of its pod.
func Container(name string, claims ...string) corev1.Container {
	container := corev1.Container{
		Name:            name,
		Image:           WorkloadImage,
		ImagePullPolicy: corev1.PullNever,
		SecurityContext: &corev1.SecurityContext{
			RunAsNonRoot:             new(true),
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	for _, claim := range claims {
		container.Resources.Claims = append(container.Resources.Claims, corev1.ResourceClaim{Name: claim})
	}
	return container
}

// Claim returns a ResourceClaim with the given requests.
func Claim(namespace, name string, requests ...resourcev1.DeviceRequest) *resourcev1.ResourceClaim {
	return &resourcev1.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: requests}},
	}
}

// Request asks for count devices of a class that match all the CEL selectors. A count of 0 asks for all.
func Request(name, class string, count int64, selectors ...string) resourcev1.DeviceRequest {
	exactly := &resourcev1.ExactDeviceRequest{DeviceClassName: class, Count: count}
	if count == 0 {
		exactly.AllocationMode = resourcev1.DeviceAllocationModeAll
	}
	for _, expression := range selectors {
		exactly.Selectors = append(exactly.Selectors, resourcev1.DeviceSelector{CEL: &resourcev1.CELDeviceSelector{Expression: expression}})
	}
	return resourcev1.DeviceRequest{Name: name, Exactly: exactly}
}

// Configure adds a DeviceConfig to a claim. fields are JSON members, such as `"memlock": "1Mi"`.
func Configure(claim *resourcev1.ResourceClaim, fields string) *resourcev1.ResourceClaim {
	parameters := `{"apiVersion": "fabricwire.io/v1alpha1", "kind": "DeviceConfig", ` + fields + `}`
	claim.Spec.Devices.Config = append(claim.Spec.Devices.Config, resourcev1.DeviceClaimConfiguration{
		DeviceConfiguration: resourcev1.DeviceConfiguration{Opaque: &resourcev1.OpaqueDeviceConfiguration{
			Driver: "fabricwire.io", Parameters: runtime.RawExtension{Raw: []byte(parameters)},
		}},
	})
	return claim
}
