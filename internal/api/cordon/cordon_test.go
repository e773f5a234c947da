package cordon

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func TestWritesTouchOnlyTheirOwnCordons(t *testing.T) {
	const reason = `null, "quoted" {{.}} $HOME ü: - yes`
	nodes := fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", Annotations: map[string]string{"other": "kept"}}}).CoreV1().Nodes()
	expect := func(want Set) func(*corev1.Node, error) {
		return func(node *corev1.Node, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
			if !Of(node.Annotations).Equal(want) || node.Annotations["other"] != "kept" {
				t.Fatalf("got %q, want %+v", node.Annotations, want)
			}
		}
	}
	one, two := Set{Devices: map[string]string{"pci-1": reason}}, Set{Node: "rack move", Devices: map[string]string{"pci-2": "slow"}}
	expect(one)(Add(t.Context(), nodes, "a", one))
	expect(Set{Node: "rack move", Devices: map[string]string{"pci-1": reason, "pci-2": "slow"}})(Add(t.Context(), nodes, "a", two))
	expect(two)(Remove(t.Context(), nodes, "a", one))
	expect(two)(Remove(t.Context(), nodes, "a", Set{}))

	for says, bad := range map[string]map[string]string{
		"needs a reason":      {"pci-1": " \n"},
		"the limit is 512":    {"pci-1": strings.Repeat("x", MaxReason+1)},
		"not UTF-8":           {"pci-1": "\xff"},
		"not a device's name": {"mlx5_0": "slow"},
	} {
		if _, err := Add(t.Context(), nodes, "a", Set{Devices: bad}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	expect(Set{})(Remove(t.Context(), nodes, "a", two))
}

func TestADevicesOwnReasonComesFirst(t *testing.T) {
	s := Of(map[string]string{NodeAnnotation: "rack move", DevicePrefix + "pci-1": "slow", DevicePrefix + "mlx5_0": ""})
	if s.Reason("pci-1") != "slow" || s.Reason("pci-2") != "rack move" || Of(nil).Reason("pci-1") != "" {
		t.Errorf("got %+v", s)
	}
	if strays := s.Strays([]string{"pci-1", "pci-2"}); !slices.Equal(strays, []string{"mlx5_0"}) {
		t.Errorf("the strays are %q", strays)
	}
}

func TestAnyValueCordonsAndIsShownAsOneLine(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"", " ", "\r\n", "\x1b[2J", "\xff", "\ufeff", "ü", `{"a":`, strings.Repeat("é", 200)}
	for range 500 {
		var value strings.Builder
		for range random.IntN(6) {
			value.WriteString(pieces[random.IntN(len(pieces))])
		}
		annotations := map[string]string{DevicePrefix + "pci-1": value.String()}
		before := maps.Clone(annotations)
		reason := Of(annotations).Reason("pci-1")
		if reason == "" || len(reason) > MaxReason || !utf8.ValidString(reason) || strings.ContainsFunc(reason, unicode.IsControl) || !maps.Equal(annotations, before) {
			t.Fatalf("%q reads as %q", value.String(), reason)
		}
	}
}
