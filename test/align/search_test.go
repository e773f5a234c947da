package align

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/align"
	"github.com/fabricwire/fabricwire/internal/manifest/migrate"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// foreignNeuron stands for the class of AWS's Neuron driver, whose devices the claims cannot pick by index.
const foreignNeuron = "neuron.aws.com"

func classOf(name, expression string) resourcev1.DeviceClass {
	return resourcev1.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}},
	}
}

// offline returns a node that no lab runs. TestAlignment has the running driver's slices and the chart's classes.
func offline(t *testing.T, machine simulate.Machine) *node {
	t.Helper()
	const ours = `device.driver == "fabricwire.io" && `
	n := &node{machine: machine, classes: classList{
		classOf(api.EFAClass, ours+`device.attributes["fabricwire.io"].type == "efa"`),
		classOf(api.RDMAClass, ours+`!(device.attributes["fabricwire.io"].type in ["efa", "neuron"])`),
		classOf(api.NeuronClass, ours+`device.attributes["fabricwire.io"].type == "neuron"`),
		classOf(foreignNeuron, ours+`device.attributes["fabricwire.io"].type == "neuron"`),
		classOf(gpuDriver, `device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "gpu"`),
	}}
	host := device.FromFS(machine.FS())
	host.IncludeNeuron()
	var err error
	n.snapshot, err = host.Scan()
	testkit.Must(t, err)
	slice := gpuSlice(simulate.Machine{})
	slice.Name, slice.Spec.Driver = "cards", api.DefaultDriver
	indexes, counts := api.Indexes(n.snapshot.Devices), map[api.Class]int64{}
	for _, d := range n.snapshot.Devices {
		counts[api.ClassOf(d.Type)]++
	}
	for _, d := range n.snapshot.Devices {
		attributes := api.AttributesOf(d)
		attributes[api.IndexAttribute] = resourcev1.DeviceAttribute{IntValue: new(int64(indexes[d.Name]))}
		attributes[api.CountAttribute] = resourcev1.DeviceAttribute{IntValue: new(counts[api.ClassOf(d.Type)])}
		slice.Spec.Devices = append(slice.Spec.Devices, resourcev1.Device{Name: d.Name, Attributes: attributes})
	}
	n.slices = []*resourcev1.ResourceSlice{slice, gpuSlice(machine)}
	return n
}

func lookup(t *testing.T, name string) simulate.Machine {
	t.Helper()
	machine, err := simulate.Lookup(name)
	testkit.Must(t, err)
	return machine
}

// queued gives claims the API server's defaults, and holds them to what Kueue's pkg/dra/claims.go can count.
func queued(t *testing.T, claims []*resourcev1.ResourceClaim) (_ []*resourcev1.ResourceClaim, devices int) {
	t.Helper()
	for _, claim := range claims {
		for _, request := range claim.Spec.Devices.Requests {
			if request.Exactly == nil || request.Exactly.AllocationMode == resourcev1.DeviceAllocationModeAll {
				t.Fatalf("Kueue refuses request %s", request.Name)
			}
			request.Exactly.AllocationMode, request.Exactly.Count = resourcev1.DeviceAllocationModeExactCount, cmp.Or(request.Exactly.Count, 1)
			devices += int(request.Exactly.Count)
		}
	}
	return claims, devices
}

// planned returns the claims of `fabricwire template`, and what it prints.
func (n *node) planned(t *testing.T, wish align.Wish) ([]*resourcev1.ResourceClaim, string) {
	t.Helper()
	plan, err := align.FromSnapshot(n.snapshot).Plan(wish)
	testkit.Must(t, err)
	manifest := plan.Manifest("", "")
	return claimsOf(t, manifest, stanzaOf(t, manifest)), manifest
}

// converted returns the claims that `fabricwire migrate` makes, with no machine named, of a pod whose containers have these counts.
func converted(t *testing.T, options migrate.Options, counts ...int) []*resourcev1.ResourceClaim {
	t.Helper()
	pod := "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers:\n"
	for i, count := range counts {
		pod += fmt.Sprintf("  - {name: c%d, image: i, resources: {limits: {vpc.amazonaws.com/efa: %d}}}\n", i, count)
	}
	manifest, _, err := migrate.File(strings.NewReader(pod), options)
	testkit.Must(t, err)
	return claimsOf(t, string(manifest), podsIn(t, string(manifest))[0])
}

// stock returns the node's devices as if one pod had them all.
func (n *node) stock() (accelerators, cards result) {
	for _, slice := range n.slices {
		for _, d := range slice.Spec.Devices {
			taken := resourcev1.DeviceRequestAllocationResult{Driver: slice.Spec.Driver, Pool: lab.NodeName, Device: d.Name}
			if slice.Spec.Driver == gpuDriver || strings.HasPrefix(d.Name, "neuron-") {
				accelerators = append(accelerators, taken)
			} else {
				cards = append(cards, taken)
			}
		}
	}
	return accelerators, cards
}

// uses returns what other pods may hold. The search is longest where only what it needs last is missing, so these lack a
// few of the last devices, or a few from all over. With FULL=1 they have every number of each kind, and both at once.
func (n *node) uses(random *rand.Rand, accelerators, cards int) (states []result) {
	allAccelerators, allCards := n.stock()
	some := func(all result, count int) result {
		all = slices.Clone(all)
		random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		return all[:count]
	}
	vary := func(all result, wanted int) {
		for count := 1; count <= len(all); count++ {
			if nearMiss := count == len(all)-wanted+1; lab.Full() || nearMiss || count == 1 {
				states = append(states, all[:count], all[len(all)-count:], some(all, count))
			}
		}
	}
	vary(allAccelerators, accelerators)
	vary(allCards, cards)
	for count := 1; lab.Full() && count <= len(allCards); count++ {
		states = append(states, slices.Concat(some(allCards, count), some(allAccelerators, random.IntN(len(allAccelerators)+1)/2)))
	}
	return states
}

// threadTime is the processor time of the calling thread, which other programs do not add to.
func threadTime(t *testing.T) time.Duration {
	const thread = 1 // RUSAGE_THREAD
	var usage syscall.Rusage
	testkit.Must(t, syscall.Getrusage(thread, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// A searched is one pod's claims.
type searched struct {
	name         string
	claims       []*resourcev1.ResourceClaim
	accelerators int
	// manifest is empty for claims that migrate wrote.
	manifest string
}

func (n *node) everyClaim(t *testing.T) (all []searched) {
	t.Helper()
	accelerators, cards := n.stock()
	add := func(wish align.Wish) {
		claims, manifest := n.planned(t, wish)
		all = append(all, searched{fmt.Sprintf("%d accelerators, --nics %d %s", wish.Count, wish.NICs, wish.AcceleratorClass), claims, wish.Count, manifest})
	}
	kind := align.GPU
	if n.machine.Neurons > 0 {
		kind = align.Neuron
		add(align.Wish{Kind: kind, Count: len(accelerators), AcceleratorClass: foreignNeuron})
	}
	for count := 1; count <= len(accelerators); count++ {
		add(align.Wish{Kind: kind, Count: count})
		if n.machine.Name == "p5.48xlarge" && (lab.Full() || count == 7) {
			for rails := 1; rails < 4; rails++ {
				add(align.Wish{Kind: kind, Count: count, NICs: count * rails})
			}
		}
	}
	for count, most := 1, n.fabricCards(); count <= most; count++ {
		if !lab.Full() && count%8 != 0 && count != 9 && count != most {
			continue
		}
		add(align.Wish{NICs: count})
		if n.snapshot.Devices[0].Type == device.EFA || n.machine.Neurons > 0 {
			all = append(all, searched{name: fmt.Sprint("migrate of ", count), claims: converted(t, migrate.Options{}, count)})
		}
	}
	if len(cards) >= 16 {
		all = append(all, searched{name: "migrate of 8 and 8", claims: converted(t, migrate.Options{}, 8, 8)})
	}
	return all
}

// With -v and FULL=1, this logs the figures in docs/performance.md.
func TestEveryClaimFitsAsOftenAsItSaysAndIsQuickToRefuse(t *testing.T) {
	for _, name := range simulate.Names() {
		machine := lookup(t, name)
		if len(machine.NICs) == 0 {
			continue
		}
		for _, release := range []string{"1.37", "1.34"} {
			t.Run(name+"/"+release, func(t *testing.T) {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				n, random := offline(t, machine), rand.New(rand.NewPCG(1, 2))
				n.triesOrders = release == "1.34"
				var slowest time.Duration
				var culprit string
				refusals := 0
				for _, s := range n.everyClaim(t) {
					claims, devices := queued(t, s.claims)
					pods := n.fill(t, claims)
					if len(pods) == 0 || len(pods[0]) != devices || s.manifest != "" && !strings.Contains(s.manifest, fmt.Sprintf("holds %d such pod", len(pods))) {
						t.Fatalf("%s: %d pods fit of\n%s", s.name, len(pods), s.manifest)
					}
					for _, pod := range pods {
						if s.accelerators > 0 && !strings.Contains(s.name, foreignNeuron) {
							n.check(t, pod, s.accelerators)
						}
					}
					for _, taken := range n.uses(random, s.accelerators, devices-s.accelerators) {
						before := threadTime(t)
						if n.allocate(t, claims, taken) != nil {
							continue
						}
						refusals++
						if took := threadTime(t) - before; took > slowest {
							slowest, culprit = took, s.name
						}
					}
				}
				t.Logf("%d refusals, of at most %d steps; the slowest took %s, for %s", refusals, n.mostSteps, slowest, culprit)
			})
		}
	}
}

// Each of a pod's parts may take only some of the PCIe roots, which must not cost it a node.
func TestAPodFitsWhicheverRootsAreFree(t *testing.T) {
	n := offline(t, lookup(t, "p5.48xlarge"))
	gpus, _ := n.stock()
	counts := []int{3, 7}
	if lab.Full() {
		counts = append(counts, 4, 5, 6)
	}
	for _, count := range counts {
		claims, _ := n.planned(t, align.Wish{Kind: align.GPU, Count: count})
		claims, _ = queued(t, claims)
		for set := range 1 << len(gpus) {
			var taken result
			for i, gpu := range gpus {
				if set>>i&1 == 1 {
					taken = append(taken, gpu)
				}
			}
			if len(gpus)-len(taken) == count && n.allocate(t, claims, taken) == nil {
				t.Errorf("%d GPUs do not fit beside %v", count, taken)
			}
		}
	}
}

func TestAWholeMachineTakesNoLargerOne(t *testing.T) {
	half := lookup(t, "p5.48xlarge")
	half.NICs = half.NICs[:16]
	claims, _ := offline(t, half).planned(t, align.Wish{NICs: 16})
	if claims, _ = queued(t, claims); offline(t, half).allocate(t, claims) == nil || offline(t, lookup(t, "p5.48xlarge")).allocate(t, claims) != nil {
		t.Error("the claims for all of 16 cards must fit a machine with 16, and none with 32")
	}
}

func TestNoPodGetsCardsOfTwoFabrics(t *testing.T) {
	machine := lookup(t, "infiniband")
	for _, i := range []int{0, 3, 6, 9} { // the first card under each root, which a plain count would take
		machine.NICs[i].Ports[0].LinkLayer = "Ethernet"
	}
	n := offline(t, machine)
	for _, wish := range []align.Wish{{NICs: 1}, {NICs: 8}, {Kind: align.GPU, Count: 1}, {Kind: align.GPU, Count: 4}, {NICs: 2, Fabric: device.RoCE}} {
		claims, manifest := n.planned(t, wish)
		claims, _ = queued(t, claims)
		pods := n.fill(t, claims)
		_, nics := n.hardwareOf(t, slices.Concat(pods...))
		want := map[device.Type]string{"": "InfiniBand", device.RoCE: "Ethernet"}[wish.Fabric]
		if len(pods) == 0 || slices.ContainsFunc(nics, func(nic simulate.NIC) bool { return nic.Ports[0].LinkLayer != want }) {
			t.Errorf("the pods have %v, want only %s:\n%s", pods, want, manifest)
		}
	}
}
