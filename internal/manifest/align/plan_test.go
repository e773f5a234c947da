package align

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// simulated returns a simulated machine without the cards of the given indices.
func simulated(t *testing.T, name string, lost ...int) *Machine {
	t.Helper()
	machine, err := simulate.Lookup(name)
	if err != nil {
		t.Fatal(err)
	}
	for _, i := range slices.Backward(lost) {
		machine.NICs = slices.Delete(machine.NICs, i, i+1)
	}
	snapshot, err := scanAll(machine)
	if err != nil {
		t.Fatal(err)
	}
	return FromSnapshot(snapshot)
}

func scanAll(machine simulate.Machine) (device.Snapshot, error) {
	host := device.FromFS(machine.FS())
	host.IncludeNeuron()
	return host.Scan()
}

// regular returns a machine with the same devices under each of its PCIe roots.
func regular(roots, gpus, efas int) *Machine {
	m := newMachine()
	for root := range roots {
		at := place{pcieRoot.attribute: fmt.Sprint("pci", root)}
		for range gpus {
			m.add(GPU, unit{at: at, variety: NVIDIA}, true)
		}
		for range efas {
			m.add(EFA, unit{at: at, variety: "efa", index: m.published[EFA]}, true)
		}
	}
	return m
}

func shared(m *Machine, shares int) *Machine {
	other := *m
	other.shares = shares
	return &other
}

// outcome writes a group as its counts and attribute, with "*" for Picks and "?" for MayStray. It puts "|" between
// claims, and adds the caveats after "!".
func outcome(m *Machine, wish Wish) string {
	plan, err := m.Plan(wish)
	if err != nil {
		return "refused: " + err.Error()
	}
	var words []string
	for _, spec := range plan.Claims {
		words = append(words, "|")
		for _, group := range spec {
			word := ""
			for _, request := range group.Requests {
				word += request.Count + request.Kind[:1]
				if request.Picks != nil {
					word += "*"
				} else if request.MayStray {
					word += "?"
				}
			}
			if group.Match != "" {
				word += "@" + path.Base(group.Match)
			}
			words = append(words, word)
		}
	}
	return strings.Join(append([]string{strings.Join(words[1:], " ")}, plan.Caveats...), " ! ")
}

func TestPlansFollowTheTopology(t *testing.T) {
	const numaCaveat = " ! the GPUs' driver has to publish resource.kubernetes.io/numaNode, which older releases of NVIDIA's do not"
	p5, p4d, g6 := simulated(t, "p5.48xlarge"), simulated(t, "p4d.24xlarge"), simulated(t, "g6.48xlarge")
	for name, c := range map[string]struct {
		machine    *Machine
		gpus, nics int
		want       string
	}{
		"one group":          {p5, 1, 0, "1g4e@pcieRoot"},
		"split at 32":        {p5, 7, 0, strings.Repeat("4e*1g@pcieRoot ", 6) + "| 4e*1g@pcieRoot"},
		"a whole large node": {p5, 8, 0, strings.Repeat("4e*1g@pcieRoot ", 6) + "| 4e*1g@pcieRoot 4e*1g@pcieRoot"},
		"a whole small node": {p4d, 8, 0, strings.TrimSpace(strings.Repeat("2g1e@pcieRoot ", 4))},
		"fewer cards":        {p5, 2, 2, "1g1e@pcieRoot 1g1e@pcieRoot"},
		"half a group":       {regular(4, 2, 4), 1, 0, "1g2e@pcieRoot"},
		"equal rails":        {regular(4, 2, 4), 3, 0, "4e*2g@pcieRoot 4e*1g@pcieRoot"},
		"one card for two": {
			p4d, 1, 0,
			"1g1e@pcieRoot ! a node holds only 4 such pods where it has GPUs for 8, because the EFAs run out; " +
				"it would fill with the chart's value shares: 2, or with pods of 2, 4 or 8 GPUs",
		},
		"one shared card for two": {shared(p4d, 2), 1, 0, "1g1e@pcieRoot"},
		"no shared root": {
			g6, 4, 0,
			"4g1e@numaNode" + numaCaveat + " ! a node holds only 1 such pod where it has GPUs for 2, because the EFAs run out; " +
				"it would fill with the chart's value shares: 2 and a new template from --node, or with pods of 8 GPUs",
		},
		"a shared card for all": {
			shared(g6, 2), 4, 0,
			"4g?1e@numaNode ! 4 GPUs have no EFA in their NUMA node, and pods get those once the others are taken" + numaCaveat,
		},
		"beyond the card":    {g6, 6, 0, "4g1e@numaNode 2g ! 2 of the GPUs will have no EFA in their NUMA node" + numaCaveat},
		"flat":               {regular(1, 8, 4), 3, 0, "3g2e"},
		"flat and large":     {regular(1, 8, 40), 8, 0, "32e* | 8e* 8g"},
		"InfiniBand":         {simulated(t, "infiniband"), 1, 0, "1g3r@pcieRoot"},
		"around a lost card": {simulated(t, "p5.48xlarge", 0), 3, 0, "4e*1g@pcieRoot 4e*1g@pcieRoot 4e*1g@pcieRoot"},
		"with a lost card": {
			simulated(t, "p5.48xlarge", 0), 8, 0,
			strings.Repeat("3e*1g@pcieRoot ", 8) + "! one PCIe root has only 3 EFAs where another has 4, so each gets 3",
		},
		"with a lost root": {
			simulated(t, "p4d.24xlarge", 0), 8, 0,
			"4g1e@numaNode 4g1e@numaNode ! one NUMA node has only 1 EFA where another has 2, so each gets 1" + numaCaveat,
		},
		"too many GPUs":  {p5, 9, 0, "refused: the machine has 8 GPUs, so a pod can have from 1 to 8 of them, not 9"},
		"too many cards": {p5, 1, 5, "refused: 1 GPU can have at most 4 EFAs nearby, not 5"},
		"unequal rails":  {p5, 2, 3, "refused: 2 GPUs span 2 PCIe roots, which need the same number of EFAs each: a multiple of 2 up to 8, not 3"},
		"no GPUs":        {simulated(t, "c5n.18xlarge"), 1, 0, "refused: the machine has no GPUs"},
		"no cards":       {regular(2, 1, 0), 1, 0, "refused: the machine has no usable EFA or other RDMA card to go with its GPUs"},
		"a huge group": {
			regular(2, 1, 32), 1, 0,
			"refused: 1 GPU and 32 EFAs in one PCIe root are more than the 32 devices of a claim, and a constraint cannot span claims",
		},
	} {
		if got := outcome(c.machine, Wish{Kind: GPU, Count: c.gpus, NICs: c.nics}); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}

func TestNeuronDevicesStayInOneLinkedGroup(t *testing.T) {
	trn1, trn2 := simulated(t, "trn1.32xlarge"), simulated(t, "trn2.48xlarge")
	for _, c := range []struct {
		machine *Machine
		count   int
		want    string
	}{
		{trn1, 2, "2n1e@devicegroup1_id"},
		{trn1, 4, "4n2e@devicegroup4_id"},
		{trn1, 8, "4e*8n*@devicegroup8_id"},
		{trn2, 1, "1n1e@devicegroup1_id"},
		{trn2, 2, "2n2e@devicegroup4_id"},
		{trn2, 12, "8e*8n*@devicegroup8_id 8e*4n@devicegroup8_id"},
		{trn2, 16, "16e*16n*"},
		{shared(trn1, 8), 5, "3e*5n@devicegroup8_id ! a node holds only 2 such pods where it has Neuron devices for 3, " +
			"because what is left of its 8-device groups makes no other; it would fill with pods of 1, 2, 4, 8 or 16 Neuron devices"},
		{simulated(t, "inf1.2xlarge"), 1, "refused: the machine has no usable EFA or other RDMA card to go with its Neuron devices"},
	} {
		if got := outcome(c.machine, Wish{Kind: Neuron, Count: c.count}); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestCardsAlone(t *testing.T) {
	p5 := simulated(t, "p5.48xlarge")
	for _, c := range []struct {
		machine *Machine
		count   int
		want    string
	}{
		{p5, 8, "8e"},
		{p5, 16, strings.TrimSpace(strings.Repeat("4e*@pcieRoot ", 4))},
		{p5, 32, "32e*"},
		{p5, 9, "4e*@pcieRoot 4e*@pcieRoot 1e* ! a node holds only 2 such pods where it has EFAs for 3, because a claim for more than 8 names its cards"},
		{regular(1, 0, 64), 40, "32e* | 8e*"},
		{simulated(t, "c5n.18xlarge"), 1, "1e"},
		{p5, 33, "refused: the machine has 32 EFAs, so a pod can have from 1 to 32 of them, not 33"},
		{simulated(t, "inf1.2xlarge"), 1, "refused: the machine has no usable EFA or other RDMA card"},
	} {
		if got := outcome(c.machine, Wish{NICs: c.count}); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

// The node's count takes in a card that is unusable only where the cluster has device taints.
func TestAWholeMachinePicksAroundAnUnusableCard(t *testing.T) {
	machine, err := simulate.Lookup("infiniband")
	testkit.Must(t, err)
	machine.NICs[1].Ports[0].State = "1: DOWN"
	snapshot, err := scanAll(machine)
	testkit.Must(t, err)
	plan, err := FromSnapshot(snapshot).Plan(Wish{NICs: 11})
	testkit.Must(t, err)
	if request := plan.Claims[0][0].Requests[0]; fmt.Sprint(request.Picks[:3]) != "[[0] [2] [3]]" || request.OnNode != 0 {
		t.Errorf("got %+v", request)
	}
}

func TestAcceleratorsWithoutAnIndexAreTiedToCardsOrNamedAsSlow(t *testing.T) {
	trn2 := simulated(t, "trn2.48xlarge")
	whole := strings.TrimSpace(strings.Repeat("1e*1n@devicegroup1_id ", 16))
	if got := outcome(trn2, Wish{Kind: Neuron, Count: 16, AcceleratorClass: "neuron.aws.com"}); got != whole {
		t.Errorf("got %s", got)
	}
	if got := outcome(trn2, Wish{Kind: Neuron, Count: 12, AcceleratorClass: "neuron.aws.com"}); !strings.Contains(got, "may be slow to refuse") {
		t.Errorf("got %s", got)
	}
}

func TestOneFabricAndOneVendor(t *testing.T) {
	card := func(kind string, rate int) unit { return unit{variety: kind, rateGbps: rate} }
	for name, c := range map[string]struct {
		gpus        []string
		cards, down []unit
		wish        Wish
		want        string
	}{
		"one fabric":            {[]string{NVIDIA}, []unit{card("roce", 100)}, nil, Wish{}, "gpu.nvidia.com, 1 of any type"},
		"an Ethernet front end": {[]string{NVIDIA}, []unit{card("roce", 100), card("infiniband", 100)}, nil, Wish{}, "gpu.nvidia.com, 1 of infiniband"},
		"one that is down":      {[]string{NVIDIA}, []unit{card("infiniband", 100)}, []unit{card("roce", 0)}, Wish{}, "gpu.nvidia.com, 1 of infiniband"},
		"storage on InfiniBand": {
			[]string{NVIDIA}, []unit{card("roce", 400), card("infiniband", 100), card("infiniband", 100)}, nil, Wish{}, "gpu.nvidia.com, 1 of roce",
		},
		"a chosen fabric":   {[]string{AMD}, []unit{card("roce", 25), card("infiniband", 400)}, nil, Wish{Fabric: device.RoCE}, "gpu.amd.com, 1 of roce"},
		"an absent fabric":  {[]string{AMD}, []unit{card("roce", 25)}, nil, Wish{Fabric: device.InfiniBand}, "the machine has no usable card of type infiniband"},
		"a processor's GPU": {[]string{AMD, NVIDIA}, []unit{card("roce", 100)}, nil, Wish{}, "gpu.nvidia.com, 1 of any type"},
		"a chosen vendor":   {[]string{AMD, NVIDIA}, []unit{card("roce", 100)}, nil, Wish{AcceleratorClass: AMD}, "gpu.amd.com, 1 of any type"},
		"an absent vendor":  {[]string{AMD}, []unit{card("roce", 100)}, nil, Wish{Driver: NVIDIA}, "the machine has no GPUs of gpu.nvidia.com"},
	} {
		m := newMachine()
		for _, driver := range c.gpus {
			m.add(GPU, unit{variety: driver}, true)
		}
		for i, u := range slices.Concat(c.cards, c.down) {
			m.add(rdma, u, i < len(c.cards))
		}
		c.wish.Kind, c.wish.Count = GPU, 1
		plan, err := m.Plan(c.wish)
		got := fmt.Sprint(err)
		if err == nil {
			cards := plan.Claims[0][0].Requests[1]
			got = fmt.Sprintf("%s, %s of %s", plan.AcceleratorClass, cards.Count, cmp.Or(cards.Type, "any type"))
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestAMDsGPUsAreKnownByTheirVendor(t *testing.T) {
	machine, err := simulate.Lookup("infiniband")
	testkit.Must(t, err)
	for i := range machine.Others {
		f := &machine.Others[i]
		f.Vendor, f.Device, f.Class, f.Driver = 0x1002, 0x74a1, 0x120000, "amdgpu"
	}
	snapshot, err := scanAll(machine)
	testkit.Must(t, err)
	if plan, err := FromSnapshot(snapshot).Plan(Wish{Kind: GPU, Count: 1}); err != nil || plan.AcceleratorClass != "gpu.amd.com" {
		t.Errorf("got %q and %v", plan.AcceleratorClass, err)
	}
}

func TestTheManualShowsARealTemplate(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/cards.md")
	if err != nil {
		t.Fatal(err)
	}
	plan, err := simulated(t, "p5.48xlarge").Plan(Wish{Kind: GPU, Count: 1})
	if want := "--simulate p5.48xlarge --gpus 1\n" + plan.Manifest("", "") + "```"; err != nil || !strings.Contains(string(manual), want) {
		t.Errorf("%v; the manual lacks\n%s", err, want)
	}
}

func slicesOf(t *testing.T, text string) []*resourceapi.ResourceSlice {
	t.Helper()
	var list resourceapi.ResourceSliceList
	if err := yaml.Unmarshal([]byte(text), &list); err != nil {
		t.Fatal(err)
	}
	return newestPools("", list.Items)
}

func TestSlicesCountOnlyWhatCanBeAllocated(t *testing.T) {
	const published = `items:
- spec:
    driver: fabricwire.io
    pool: {generation: 2}
    devices:
    - attributes: &efa {type: {string: efa}, resource.kubernetes.io/numaNode: {int: 1}}
    - {attributes: *efa, taints: [{effect: None}]}
    - {attributes: *efa, taints: [{key: k, effect: NoSchedule}]}
- spec: {driver: fabricwire.io, pool: {generation: 1}, devices: [{attributes: *efa}]}
- spec: {driver: other.example.com, devices: [{attributes: *efa}]}
- spec:
    driver: gpu.amd.com
    devices:
    - attributes: {resource.kubernetes.io/numaNode: {ints: [1, 0]}}
    - attributes: {resource.kubernetes.io/numaNode: {ints: [0, 1]}}
    - attributes: {resource.kubernetes.io/numaNode: {int: 1}, type: {string: vfio}}
`
	wish := Wish{Kind: GPU, Count: 1}
	machine := fromSlices(slicesOf(t, published), "fabricwire.io")
	plan, _ := machine.Plan(wish)
	if got := outcome(machine, wish); !strings.HasPrefix(got, "1g2e@numaNode ! a node holds only 1 ") || plan.AcceleratorClass != "gpu.amd.com" {
		t.Errorf("got %s for class %s", got, plan.AcceleratorClass)
	}
	silent := fromSlices(slicesOf(t, strings.ReplaceAll(published, "numaNode: {ints", "other: {ints")), "fabricwire.io")
	if got := outcome(silent, wish); !strings.HasPrefix(got, "1g1e ! the GPUs share neither") {
		t.Errorf("without the GPUs' NUMA nodes, got %s", got)
	}
}

func TestNVIDIAsRealSliceMatchesTheSimulatedP4d(t *testing.T) {
	data, err := os.ReadFile("../../../../shared/data/gpu-p4d-resourceslice.yaml")
	if err != nil {
		t.Skip("the reference data is not beside the repository")
	}
	machine := fromSlices(slicesOf(t, string(data)), "fabricwire.io")
	machine.devices[EFA] = simulated(t, "p4d.24xlarge").devices[EFA]
	if got, want := outcome(machine, Wish{Kind: GPU, Count: 8}), strings.TrimSpace(strings.Repeat("2g1e@pcieRoot ", 4)); got != want {
		t.Errorf("got %s", got)
	}
}
