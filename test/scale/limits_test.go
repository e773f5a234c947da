package scale

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/status"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const (
	// nic is not a default name, so status must learn it from the chart.
	nic = "example.com/nic"
	// bystanders is how many pods without devices each node runs.
	bystanders = 5
)

// TestStatusAsNodesServeLimits measures what status pays for reading pods. Without -nodes, it only checks the answers.
func TestStatusAsNodesServeLimits(t *testing.T) {
	size := cmp.Or(*nodes, 20)
	lab.Run(t, lab.Options{Kubernetes: *kubernetes, ControlPlaneOnly: true, Timeout: 20 * time.Minute}, func(t *testing.T, l *lab.Lab) {
		l.Install(t, "deviceClasses: {efa: {extendedResourceName: "+nic+"}}")
		l.Scheduler.Kill()
		l.ControllerManager.Kill()
		m := modelWithoutKubelet(t, l)
		all := make([]*corev1.Node, size)
		for i := range all {
			all[i] = m.node(i)
			records := []record{{"minions", all[i]}, {"resourceslices", m.slice(all[i])}}
			for j := range bystanders {
				records = append(records, record{"pods", m.workload(all[i], fmt.Sprint("bystander-", j))})
			}
			store(t, records)
		}

		serving := 0
		for _, percent := range []int{0, 10, 25, 100} {
			for ; serving < size*percent/100; serving++ {
				store(t, m.serveLimits(all[serving]))
			}
			l.WaitFor(t, "the API server's cache to catch up", func() error {
				_, err := l.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=none"})
				return err
			})
			timeStatus(t, l, fmt.Sprintf("status, %d%% of nodes serve limits", percent), nil, func(answer status.Cluster) {
				got := map[string]int{}
				for _, n := range answer.Nodes {
					got[fmt.Sprint(n.API, n.Healthy, *n.Allocated)]++
				}
				if got[fmt.Sprint(api.DevicePlugin, 32, 8)] != serving || got[fmt.Sprint(api.Both, 32, 0)] != size-serving {
					t.Fatalf("%d of %d nodes serve limits, and status shows %v", serving, size, got)
				}
			})
		}
	})
}

// modelWithoutKubelet is an idle node with 32 EFAs. Its pods have the plugin's spec, for the sake of a likely size.
func modelWithoutKubelet(t *testing.T, l *lab.Lab) model {
	t.Helper()
	sets, err := l.Client.AppsV1().DaemonSets(lab.DriverNamespace).List(t.Context(), metav1.ListOptions{})
	testkit.Must(t, err)
	m := model{realNode: &corev1.Node{}, realPlugin: &corev1.Pod{Spec: sets.Items[0].Spec.Template.Spec}, realSlice: &resourcev1.ResourceSlice{}}
	m.realNode.Labels = map[string]string{}
	m.realNode.Status.Capacity = corev1.ResourceList{nic: resource.MustParse("32")}
	m.realNode.Status.Allocatable = m.realNode.Status.Capacity
	dressAsEC2(m.realNode)
	m.realSlice.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node"}}
	m.realSlice.Spec = resourcev1.ResourceSliceSpec{Driver: api.DefaultDriver, Pool: resourcev1.ResourcePool{ResourceSliceCount: 1}}
	for i := range 32 {
		attributes := map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{api.TypeAttribute: {StringValue: new("efa")}}
		for j := range 10 {
			attributes[resourcev1.QualifiedName(fmt.Sprint("attribute", j))] = resourcev1.DeviceAttribute{StringValue: new("0000:4f:00.0")}
		}
		m.realSlice.Spec.Devices = append(m.realSlice.Spec.Devices, resourcev1.Device{Name: fmt.Sprint("pci-", i), Attributes: attributes})
	}
	return m
}

func (m model) workload(node *corev1.Node, name string) *corev1.Pod {
	pod := m.plugin(node)
	pod.Namespace, pod.Name, pod.Status.Phase = metav1.NamespaceDefault, name+"-"+node.Name, corev1.PodRunning
	return pod
}

// serveLimits gives the node a holder of 8 cards, and one that has finished.
func (m model) serveLimits(node *corev1.Node) []record {
	slice := m.slice(node)
	for i := range slice.Spec.Devices {
		slice.Spec.Devices[i].Taints = []resourcev1.DeviceTaint{{Key: api.OtherAPITaint, Effect: resourcev1.DeviceTaintEffectNoSchedule}}
	}
	holder, finished := m.workload(node, "holder"), m.workload(node, "finished")
	finished.Status.Phase = corev1.PodSucceeded
	for _, pod := range []*corev1.Pod{holder, finished} {
		pod.Spec.Containers[0].Resources.Requests[nic] = resource.MustParse("8")
	}
	return []record{{"resourceslices", slice}, {"pods", holder}, {"pods", finished}}
}
