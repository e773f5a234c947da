package align

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/test/lab"
)

// A machine packs fully if floor(accelerators / count) pods fit on it.
type shortfall struct {
	machine     string
	count, pods int
	reason      reason
}

type reason string

const (
	// Shares mend this.
	fewerCards reason = "each pod needs a card, and there are fewer cards than pods"
	// Nothing mends this.
	unlinked reason = "the devices that are left are in different groups, and so not linked"
)

// shortfalls are all the machines and counts that do not pack fully with exclusive cards.
var shortfalls = []shortfall{
	{"g6.48xlarge", 1, 1, fewerCards},
	{"g6.48xlarge", 2, 1, fewerCards},
	{"g6.48xlarge", 3, 1, fewerCards},
	{"g6.48xlarge", 4, 1, fewerCards},
	{"p4d.24xlarge", 1, 4, fewerCards},
	{"p4de.24xlarge", 1, 4, fewerCards},
	{"trn1.32xlarge", 1, 8, fewerCards},
	{"trn1.32xlarge", 3, 4, unlinked},
	{"trn1.32xlarge", 5, 2, unlinked},
	{"trn2.48xlarge", 3, 4, unlinked},
	{"trn2.48xlarge", 5, 2, unlinked},
}

func machinesShortOfCards() (names []string) {
	for _, s := range shortfalls {
		if s.reason == fewerCards {
			names = append(names, s.machine)
		}
	}
	return slices.Compact(names)
}

// accelerators returns template's flag for the machine's accelerators, and their number.
func (n *node) accelerators() (flag string, total int) {
	if n.machine.Neurons > 0 {
		return "--neuron", n.machine.Neurons
	}
	return "--gpus", len(gpuSlice(n.machine).Spec.Devices)
}

// fabricCards returns the most cards that the machine has of one type, since no pod gets two.
func (n *node) fabricCards() (most int) {
	counts := map[device.Type]int{}
	for _, d := range n.snapshot.Devices {
		if d.Type != device.Neuron {
			counts[d.Type]++
			most = max(most, counts[d.Type])
		}
	}
	return most
}

// pack fills the node with pods of count accelerators, and checks that the template said how many fit.
func (n *node) pack(t *testing.T, count int) (claims []*resourcev1.ResourceClaim, pods []result) {
	t.Helper()
	flag, _ := n.accelerators()
	manifest := n.template(t, flag, count)
	claims = n.stored(t, claimsOf(t, manifest, stanzaOf(t, manifest))...)
	if pods = n.fill(t, claims); !strings.Contains(manifest, fmt.Sprintf("A node holds %d such pod", len(pods))) {
		t.Fatalf("%d pods fit of\n%s", len(pods), manifest)
	}
	return claims, pods
}

func (n *node) check(t *testing.T, pod result, count int) {
	t.Helper()
	if n.machine.Neurons > 0 {
		n.checkLinked(t, pod, count)
	} else {
		n.checkAligned(t, pod, count)
	}
}

func (n *node) testEveryCount(t *testing.T) {
	flag, total := n.accelerators()
	if _, err := n.Try(t, "", n.Kit.Fabricwire, "template", "--node", lab.NodeName, flag, strconv.Itoa(total+1)); err == nil {
		t.Errorf("a template for %d of %d accelerators", total+1, total)
	}
	for count := 1; count <= total; count++ {
		claims, pods := n.pack(t, count)
		for _, pod := range pods {
			n.check(t, pod, count)
		}
		want := total / count
		if i := slices.IndexFunc(shortfalls, func(s shortfall) bool { return s.machine == n.machine.Name && s.count == count }); i >= 0 {
			want = shortfalls[i].pods
		}
		each, cards := len(pods[0])-count, n.fabricCards()
		if len(pods) != want || total%count == 0 && len(pods)*each != cards {
			t.Errorf("%d pods of %d accelerators and %d cards fit; want %d, and no card left if no accelerator is", len(pods), count, each, want)
		}
		if flag == "--gpus" {
			n.tryNearMisses(t, claims, pods)
			t.Logf("%d GPUs: at most %d steps", count, n.mostSteps)
		}
		n.mostSteps = 0
	}
}

// tryNearMisses has the allocator do what it finds hardest: refuse a node that is one GPU or one card short.
func (n *node) tryNearMisses(t *testing.T, claims []*resourcev1.ResourceClaim, pods []result) {
	t.Helper()
	isGPU := func(r resourcev1.DeviceRequestAllocationResult) bool { return r.Driver == gpuDriver }
	last := pods[len(pods)-1]
	cards := slices.DeleteFunc(slices.Clone(last), isGPU)
	others := append(slices.Clone(pods[:len(pods)-1]), n.spareGPUs(pods))
	if n.allocate(t, claims, append(others, result{last[slices.IndexFunc(last, isGPU)]})...) != nil {
		t.Error("a pod fits where one of its GPUs is missing")
	}
	n.allocate(t, claims, append(others, cards[len(cards)-1:])...)
}

// spareGPUs returns the GPUs that none of the pods has.
func (n *node) spareGPUs(pods []result) (spare result) {
	taken := slices.Concat(pods...)
	for _, gpu := range gpuSlice(n.machine).Spec.Devices {
		if !slices.ContainsFunc(taken, func(r resourcev1.DeviceRequestAllocationResult) bool { return r.Device == gpu.Name }) {
			spare = append(spare, resourcev1.DeviceRequestAllocationResult{Driver: gpuDriver, Pool: lab.NodeName, Device: gpu.Name})
		}
	}
	return spare
}

func (n *node) testSharesPack(t *testing.T) {
	_, total := n.accelerators()
	for _, s := range shortfalls {
		if s.machine != n.machine.Name {
			continue
		}
		_, pods := n.pack(t, s.count)
		want := total / s.count
		if s.reason != fewerCards {
			want = s.pods
		}
		if len(pods) != want {
			t.Errorf("%d pods of %d accelerators fit, want %d", len(pods), s.count, want)
		}
		// A g6's other GPUs are near no card, and must go last.
		if n.machine.Name == "g6.48xlarge" {
			pods = pods[:4/s.count]
		}
		for _, pod := range pods {
			n.check(t, pod, s.count)
		}
	}
	if n.machine.Name == "g6.48xlarge" {
		// The second of these gets its request's other alternative, which the kubelet must know too.
		for _, pod := range n.launch(t, n.Namespace(t), 4, 2) {
			n.running(t, pod)
		}
	}
}

func (n *node) testPlainCount(t *testing.T) {
	pods := n.fill(t, n.stored(t, lab.Claim("default", "four", lab.Request("efa", lab.EFAClass, 4))))
	for _, pod := range pods {
		_, nics := n.hardwareOf(t, pod)
		if slices.ContainsFunc(nics, func(nic simulate.NIC) bool { return rootOf(nic.Function) != rootOf(nics[0].Function) }) {
			t.Errorf("%v are under several roots", pod)
		}
	}
	if len(pods) != 8 {
		t.Errorf("%d pods fit", len(pods))
	}
}
