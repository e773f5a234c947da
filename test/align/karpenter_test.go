package align

import (
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/align"
	"github.com/fabricwire/fabricwire/internal/manifest/migrate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// underDRANETsName returns a node with the chart's classes and the driver's attributes for driverName: dra.net.
func underDRANETsName(t *testing.T, machine string) *node {
	t.Helper()
	dir, err := lab.Tool(t.Context(), "helm")
	testkit.Must(t, err)
	rendered, err := exec.CommandContext(t.Context(), filepath.Join(dir, "helm"), "template", "../../deploy/helm/fabricwire",
		"--kube-version=v1.34.0", "--show-only=templates/deviceclasses.yaml",
		"--set=image.repository=example.com/fabricwire,driverName=dra.net,deviceClasses.aws.enabled=true,deviceClasses.neuron.enabled=true").Output()
	testkit.Must(t, err)
	n := offline(t, lookup(t, machine))
	n.classes = slices.DeleteFunc(n.classes, func(class resourcev1.DeviceClass) bool { return class.Name != gpuDriver })
	for doc := range strings.SplitSeq(string(rendered), "\n---\n") {
		var class resourcev1.DeviceClass
		testkit.Must(t, yaml.UnmarshalStrict([]byte(doc), &class))
		n.classes = append(n.classes, class)
	}
	n.slices[0].Spec.Driver = api.DRANETDriver
	for i, d := range n.snapshot.Devices {
		api.AddDRANETAttributes(n.slices[0].Spec.Devices[i].Attributes, d)
	}
	return n
}

// asKarpenterExpects leaves the cards only the attributes that Karpenter's AWS provider has built in, and adds the ENA
// that DRANET publishes beside them.
func (n *node) asKarpenterExpects() {
	builtIn := []resourcev1.QualifiedName{
		"dra.net/pciDevice", "dra.net/pciVendor", "dra.net/pciSubsystem", "dra.net/rdma", "dra.net/numaNode", "resource.kubernetes.io/pcieRoot",
	}
	cards := &n.slices[0].Spec.Devices
	for _, d := range *cards {
		maps.DeleteFunc(d.Attributes, func(name resourcev1.QualifiedName, _ resourcev1.DeviceAttribute) bool {
			return !slices.Contains(builtIn, name)
		})
	}
	*cards = slices.Insert(*cards, 0, resourcev1.Device{Name: "ena", Attributes: api.Attributes{
		"dra.net/pciDevice": {StringValue: new("Elastic Network Adapter (ENA)")}, "dra.net/type": {StringValue: new("device")},
	}})
}

// countByClass returns how many devices each of the chart's classes selects.
func (n *node) countByClass(t *testing.T) (counts [4]int) {
	t.Helper()
	for i, class := range []string{api.EFAClass, api.AWSClass, api.RDMAClass, api.NeuronClass} {
		claims, _ := queued(t, []*resourcev1.ResourceClaim{lab.Claim("default", "one", lab.Request("one", class, 1))})
		counts[i] = len(n.fill(t, claims))
	}
	return counts
}

func TestClassesSelectTheSameUnderDRANETsName(t *testing.T) {
	for machine, want := range map[string][4]int{"trn1.32xlarge": {8, 8, 0, 16}, "infiniband": {0, 0, 12, 0}, "roce": {0, 0, 3, 0}} {
		if got := underDRANETsName(t, machine).countByClass(t); got != want {
			t.Errorf("on %s they select %v, want %v", machine, got, want)
		}
	}
}

// Karpenter has an allocator of its own, but evaluates selectors with Kubernetes' library.
func TestKarpentersModelOfANodeMeetsOurClaims(t *testing.T) {
	running, model := underDRANETsName(t, "p5.48xlarge"), underDRANETsName(t, "p5.48xlarge")
	model.asKarpenterExpects()
	if got := model.countByClass(t); got != [4]int{32, 32, 0, 0} {
		t.Errorf("the classes select %v", got)
	}
	all := [][]*resourcev1.ResourceClaim{converted(t, migrate.Options{Lenient: true}, 32), converted(t, migrate.Options{Class: api.AWSClass}, 4)}
	wishes := []align.Wish{{NICs: 16}, {NICs: 32}}
	for count := 1; count <= 8; count++ {
		wishes = append(wishes, align.Wish{Kind: align.GPU, Count: count})
	}
	for _, wish := range wishes {
		wish.Lenient = true
		claims, _ := running.planned(t, wish)
		all = append(all, claims)
	}
	for i, claims := range all {
		claims, devices := queued(t, claims)
		// Filling the running node ends in a refusal, which must still be quick.
		if got, pods := model.allocate(t, claims), running.fill(t, claims); len(got) != devices || len(pods) == 0 {
			t.Errorf("claims %d get %d of %d devices in the model, and %d pods fit the node", i, len(got), devices, len(pods))
		}
	}
}
