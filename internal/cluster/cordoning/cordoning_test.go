package cordoning

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cardlist"
	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// page is the plugin's answer. Without cards, the API server refuses.
type page []cardlist.Card

func (p page) DoRaw(context.Context) ([]byte, error) {
	if p == nil {
		return nil, apierrors.NewForbidden(corev1.Resource("pods/proxy"), "plugin", errors.New("no"))
	}
	return json.Marshal(cardlist.List{Cards: p})
}

func (page) Stream(context.Context) (io.ReadCloser, error) { return nil, errors.ErrUnsupported }

// newClient has a node, gpu, whose slice has two cards on one interface.
func newClient(kubelet string, answer page) Client {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "gpu", Labels: map[string]string{api.ExpectedLabel: "2"}}}
	node.Status.NodeInfo.KubeletVersion = kubelet
	slice := &resourceapi.ResourceSlice{}
	for i := range 2 {
		d := device.Device{IBName: fmt.Sprint("mlx5_", i), Netdev: "bond0", PCI: device.PCI{Address: fmt.Sprint("0000:4f:00.", i)}}
		slice.Spec.Devices = append(slice.Spec.Devices, resourceapi.Device{Name: fmt.Sprint("pci-0000-4f-00-", i), Attributes: api.AttributesOf(d)})
	}
	plugin := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "plugin", Namespace: "fw", Labels: map[string]string{
		"app.kubernetes.io/name": "fabricwire", "app.kubernetes.io/component": "node",
	}}, Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Ready: true}}}}
	client := fake.NewSimpleClientset(node, slice, plugin, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "cpu"}})
	client.AddProxyReactor("pods", func(clienttesting.Action) (bool, rest.ResponseWrapper, error) { return true, answer, nil })
	return Client{Sources: readiness.Sources{Client: client}}
}

func (c Client) cordons(t *testing.T) string {
	node, err := c.node(t.Context(), "gpu")
	testkit.Must(t, err)
	set := cordon.Of(node.Annotations)
	return strings.TrimSpace(set.Node + " " + strings.Join(set.Names(), " "))
}

func TestCordonTakesTheNamesThatUsersSee(t *testing.T) {
	const first, hidden = "pci-0000-4f-00-0", "pci-0000-9a-00-0"
	whole := page{{Name: hidden, IBName: "mlx5_7"}, {Name: "pci-0000-01-00-0", IBName: "mlx5_an0", Skipped: device.Excluded}}
	for _, c := range []struct {
		kubelet             string
		answer              page
		names, stored, says string
	}{
		{"1.37.0", nil, first + " mlx5_0 0000:4f:00.0 4F:00.0", first, "[Cordoned " + first + " (mlx5_0) on node gpu]"},
		{"1.37.0", nil, "", "why", "every device of node gpu"},
		{"1.37.0", nil, "mlx5_0 mlx5_9", "", `no device "mlx5_9"; it has ` + first + " (mlx5_0), pci-0000-4f-00-1 (mlx5_1)"},
		{"1.37.0", nil, "9a:00.0", "", `no device "9a:00.0"`},
		{"1.37.0", nil, "bond0", "", "name one of them"},
		{"1.34.0", whole, "mlx5_7", hidden, "(mlx5_7) on node gpu]"},
		{"1.34.0", whole, "9b:00.0", "", `no device "9b:00.0"`},
		{"1.34.0", whole, "mlx5_an0", "", "is excluded on node gpu"},
		{"1.34.0", nil, "mlx5_7", "", "the right to get pods/proxy in namespace fw. Give the card's PCI address"},
		{"1.34.0", nil, "9a:00.0", hidden, "unchecked"},
	} {
		client := newClient(c.kubelet, c.answer)
		done, err := client.Cordon(t.Context(), "gpu", strings.Fields(c.names), "why")
		if got := fmt.Sprint(done, err); client.cordons(t) != c.stored || (err == nil) != (c.stored != "") || !strings.Contains(got, c.says) {
			t.Errorf("%s on %s: stored %q, and said %s", c.names, c.kubelet, client.cordons(t), got)
		}
	}
	if _, err := newClient("", nil).Cordon(t.Context(), "gpo", nil, "why"); fmt.Sprint(err) != `the cluster has no node "gpo"; it has gpu, cpu` {
		t.Errorf("got %v", err)
	}
}

func TestUncordonLiftsOnlyWhatIsNamed(t *testing.T) {
	client := newClient("1.37.0", nil)
	_, err := cordon.Add(t.Context(), client.Client.CoreV1().Nodes(), "gpu",
		cordon.Set{Node: "all", Devices: map[string]string{"pci-0000-4f-00-0": "slow", "gone": "dead", "kept": "dead"}})
	testkit.Must(t, err)
	for _, c := range []struct{ names, left, says string }{
		{"gone mlx5_1", "all gone kept pci-0000-4f-00-0", "cordoned with the whole of node gpu"},
		{"gone typo", "all gone kept pci-0000-4f-00-0", `no device "typo"`},
		{"gone mlx5_0", "all kept", "which was cordoned for: slow The whole node stays cordoned for: all"},
		{"", "", "Uncordoned node gpu"},
		{"", "", "Node gpu has no cordon"},
		{"mlx5_0", "", "pci-0000-4f-00-0 on node gpu has no cordon"},
	} {
		done, err := client.Uncordon(t.Context(), "gpu", strings.Fields(c.names))
		if got := fmt.Sprint(done, err); client.cordons(t) != c.left || !strings.Contains(got, c.says) {
			t.Errorf("%s: left %q, and said %s", c.names, client.cordons(t), got)
		}
	}
}
