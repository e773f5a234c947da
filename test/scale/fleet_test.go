package scale

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const pendingPod = "pending"

// A fleet is one real node, and many that exist only in the API.
type fleet struct {
	*lab.Lab
	model
	namespace string
	// The first size nodes have their devices. Those after them have none yet, and next is the first that still waits.
	size, next int
}

func newFleet(t *testing.T, l *lab.Lab, size, newcomers int) *fleet {
	t.Helper()
	// Under NRI injection, the plugin also watches pods.
	l.Install(t, "inject: nri", "memlock: 3Mi", "controller: {enabled: true, replicas: 0}")
	f := &fleet{Lab: l, namespace: metav1.NamespaceDefault, size: size, next: size}
	f.model = takeModel(t, l, f.namespace)
	l.Scheduler.Kill()
	l.ControllerManager.Kill()
	l.Create(t, lab.Claim(f.namespace, pendingPod, lab.Request("efa", lab.EFAClass, 4)), lab.Pod(f.namespace, pendingPod, pendingPod))

	// Storing the copies through the API server would take longer than all the measurements.
	l.APIServer.Kill()
	for i := range size + newcomers {
		node := f.node(i)
		records := []record{{"minions", node}, {"pods", f.plugin(node)}}
		if i < size {
			records = append(records, record{"resourceslices", f.slice(node)}, record{"resourceclaims", f.claim(node)})
		}
		store(t, records)
	}
	l.APIServer.Start(t)
	// The API server lets nobody list a resource until it has read all of it into its cache.
	for _, resource := range []string{"/api/v1/nodes", "/api/v1/pods", "/apis/resource.k8s.io/v1/resourceslices", "/apis/resource.k8s.io/v1/resourceclaims"} {
		l.WaitFor(t, "the cache of "+resource, func() error {
			return l.Client.Discovery().RESTClient().Get().AbsPath(resource).Param("labelSelector", "none").Param("resourceVersion", "0").Do(t.Context()).Error()
		})
	}
	return f
}

// openNewcomers gives nodes their devices, one by one while more is true, and returns how long each then stayed closed.
func (f *fleet) openNewcomers(t *testing.T, more func() bool) (waits []time.Duration) {
	t.Helper()
	for ; len(waits) < samples && more(); f.next++ {
		node, err := f.Client.CoreV1().Nodes().Get(t.Context(), nodeName(f.next), metav1.GetOptions{})
		testkit.Must(t, err)
		// The node's own version is older than the API server's start, and so too old to watch from.
		changes, err := f.Client.CoreV1().Nodes().Watch(t.Context(), metav1.SingleObject(metav1.ObjectMeta{Name: node.Name}))
		testkit.Must(t, err)
		slice := f.slice(node)
		slice.ManagedFields = nil
		began := time.Now()
		_, err = f.Client.ResourceV1().ResourceSlices().Create(t.Context(), slice, metav1.CreateOptions{})
		testkit.Must(t, err)
		for len(node.Spec.Taints) > 1 {
			var isNode bool
			if node, isNode = (<-changes.ResultChan()).Object.(*corev1.Node); !isNode {
				t.Fatal("the watch ended before the node opened")
			}
		}
		waits = append(waits, time.Since(began))
		changes.Stop()
	}
	return waits
}

func (f *fleet) patch(t *testing.T, i int, patch string, subresource ...string) {
	t.Helper()
	_, err := f.Client.CoreV1().Nodes().Patch(t.Context(), nodeName(i), types.StrategicMergePatchType, []byte(patch),
		metav1.PatchOptions{FieldManager: "kubelet"}, subresource...)
	testkit.Must(t, err)
}

func (f *fleet) heartbeat(t *testing.T, i int) {
	t.Helper()
	f.patch(t, i, fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": %q}]}}`, time.Now().Format(time.RFC3339)), "status")
}

// breakNode expects more devices of an open node than it has, and waits until its condition says so.
func (f *fleet) breakNode(t *testing.T, i int) {
	t.Helper()
	f.patch(t, i, `{"metadata": {"labels": {"`+api.ExpectedLabel+`": "33"}}}`)
	f.WaitFor(t, "the node's condition to change", func() error {
		node, err := f.Client.CoreV1().Nodes().Get(t.Context(), nodeName(i), metav1.GetOptions{})
		if err == nil && (readiness.Driver{}).NodeOf(node).Condition.Status != corev1.ConditionFalse {
			return errors.New("it is still ready")
		}
		return err
	})
}
