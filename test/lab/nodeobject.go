package lab

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// Object returns the node as the API server has it.
func (n *Node) Object(t T) *corev1.Node {
	t.Helper()
	node, err := n.lab.Client.CoreV1().Nodes().Get(t.Context(), n.Name, metav1.GetOptions{})
	testkit.Must(t, err)
	return node
}

// Watch calls check with the node's object as it is now and at each change, until stop is called or t ends.
// Both then fail t with the first error. A poll would miss a state that lasts for a moment.
func (n *Node) Watch(t T, check func(*corev1.Node) error) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	source := cache.NewListWatchFromClient(n.lab.Client.CoreV1().RESTClient(), "nodes", "",
		fields.OneTermEqualSelector(metav1.ObjectNameField, n.Name))
	now := n.Object(t)
	result := make(chan error, 1)
	go func() {
		defer close(result)
		failure := check(now)
		if failure == nil {
			_, err := watchtools.Until(ctx, now.ResourceVersion, source, func(event watch.Event) (bool, error) {
				failure = check(event.Object.(*corev1.Node))
				return failure != nil, nil
			})
			if ctx.Err() == nil {
				failure = cmp.Or(failure, err)
			}
		}
		result <- failure
	}()
	stop = func() {
		t.Helper()
		cancel()
		if err := <-result; err != nil {
			t.Fatalf("while node %s was watched: %v", n.Name, err)
		}
	}
	t.Cleanup(stop)
	return stop
}

// Label sets one of the node's labels, or removes it if the value is empty.
func (n *Node) Label(t T, key, value string) {
	t.Helper()
	change := key + "=" + value
	if value == "" {
		change = key + "-"
	}
	n.lab.Kubectl(t, "label", "--overwrite", "node", n.Name, change)
}
