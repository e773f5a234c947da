package scale

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// A model is the objects of one node as the API server stores them, managed fields included.
type model struct {
	realNode   *corev1.Node
	realPlugin *corev1.Pod
	realSlice  *resourcev1.ResourceSlice
	realClaim  *resourcev1.ResourceClaim
}

// takeModel runs a pod with all the real node's cards, and reads what the kubelet, the scheduler and the driver wrote.
func takeModel(t *testing.T, l *lab.Lab, namespace string) (m model) {
	t.Helper()
	client := l.Client.ResourceV1()
	l.WaitForDevices(t, 32)
	holder := lab.Pod(namespace, "holder", "holder")
	l.Create(t, lab.Claim(namespace, "holder", lab.Request("efa", lab.EFAClass, 0)), holder)
	l.WaitForPhase(t, holder, corev1.PodRunning)
	l.WaitFor(t, "the claim's device status", func() (err error) {
		if m.realClaim, err = client.ResourceClaims(namespace).Get(t.Context(), "holder", metav1.GetOptions{}); err == nil && len(m.realClaim.Status.Devices) != 32 {
			err = fmt.Errorf("it has %d devices", len(m.realClaim.Status.Devices))
		}
		return err
	})
	slices, err := client.ResourceSlices().List(t.Context(), metav1.ListOptions{})
	testkit.Must(t, err)
	m.realSlice, m.realPlugin = &slices.Items[0], l.DriverPods(t)[0]

	nodes := l.Client.CoreV1().Nodes()
	m.realNode, err = nodes.Get(t.Context(), lab.NodeName, metav1.GetOptions{})
	testkit.Must(t, err)
	dressAsEC2(m.realNode)
	status := m.realNode.Status
	m.realNode.ResourceVersion = ""
	// A dry run adds the managed fields, and leaves the real node alone.
	m.realNode, err = nodes.Update(t.Context(), m.realNode, metav1.UpdateOptions{FieldManager: "karpenter", DryRun: []string{metav1.DryRunAll}})
	testkit.Must(t, err)
	m.realNode.Status = status
	return m
}

// dressAsEC2 adds what a gated GPU node in a cloud has and the lab's lacks.
func dressAsEC2(node *corev1.Node) {
	maps.Copy(node.Labels, map[string]string{
		api.ExpectedLabel: "max", corev1.LabelInstanceTypeStable: "p5.48xlarge",
		corev1.LabelTopologyRegion: "us-east-1", corev1.LabelTopologyZone: "us-east-1a",
	})
	const labelsOfOperators, imagesThatAKubeletReports = 60, 50
	for i := range labelsOfOperators {
		node.Labels[fmt.Sprint("feature.node.kubernetes.io/example-feature-", i)] = "true"
	}
	node.Spec.Taints = []corev1.Taint{
		{Key: "nvidia.com/gpu", Effect: corev1.TaintEffectNoSchedule}, {Key: api.GateTaint, Effect: corev1.TaintEffectNoSchedule},
	}
	for i := len(node.Status.Images); i < imagesThatAKubeletReports; i++ {
		name := fmt.Sprint("registry.example.com/machine-learning/training-image-", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%x", name, sha256.Sum256([]byte(name))), name + ":v1.2.3"}, SizeBytes: 1 << 30,
		})
	}
}

func nodeName(i int) string { return fmt.Sprintf("ip-10-0-%d-%d.ec2.internal", i/256, i%256) }

func rename(object metav1.Object, name string) {
	object.SetName(name)
	object.SetUID(uuid.NewUUID())
	object.SetResourceVersion("")
}

func (m model) node(i int) *corev1.Node {
	node := m.realNode.DeepCopy()
	rename(node, nodeName(i))
	node.Labels[corev1.LabelHostname] = node.Name
	return node
}

func (m model) plugin(node *corev1.Node) *corev1.Pod {
	pod := m.realPlugin.DeepCopy()
	rename(pod, pod.GenerateName+node.Name)
	pod.Spec.NodeName = node.Name
	return pod
}

func (m model) slice(node *corev1.Node) *resourcev1.ResourceSlice {
	slice := m.realSlice.DeepCopy()
	rename(slice, node.Name+"-fabricwire.io")
	slice.Spec.NodeName, slice.Spec.Pool.Name = &node.Name, node.Name
	slice.OwnerReferences[0].Name, slice.OwnerReferences[0].UID = node.Name, node.UID
	return slice
}

func (m model) claim(node *corev1.Node) *resourcev1.ResourceClaim {
	claim := m.realClaim.DeepCopy()
	rename(claim, "job-"+node.Name)
	for i := range claim.Status.Devices {
		claim.Status.Devices[i].Pool, claim.Status.Allocation.Devices.Results[i].Pool = node.Name, node.Name
	}
	return claim
}
