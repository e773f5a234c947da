// Package align tests the claims of `fabricwire template`, `fabricwire migrate` and deploy/examples against the real
// driver's slices, the real allocator and the real scheduler.
package align

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

var (
	kubernetes   = flag.String("kubernetes", "1.37", "the release whose scheduler is tested: 1.37 or 1.34")
	timeRefusals = flag.Bool("refusals", false, "also log how long the scheduler takes to refuse a p5 that is nearly enough")
)

func TestAlignment(t *testing.T) {
	opts := lab.Options{Kubernetes: *kubernetes}
	prepare := func(ctx context.Context) (lab.Kit, error) {
		kit, err := lab.Prepare(ctx, opts)
		if err == nil && lab.Full() {
			err = prepareKueue(ctx, &kit)
		}
		return kit, err
	}
	lab.Enter(t, prepare, func(t *testing.T, kit lab.Kit) {
		l := lab.Start(t, kit, opts)
		exposeScheduler(t, l)
		const values = "deviceClasses: {neuron: {enabled: true}}"
		l.Install(t, values)
		startGPUDriver(t, l)
		for _, name := range simulate.Names() {
			if !worthAllocating(t, name) {
				continue
			}
			t.Run(name, func(t *testing.T) {
				n := becomeMachine(t, l, name, func() { l.DeletePods(t, l.DriverPods(t)...) })
				t.Run("every count allocates, is aligned and packs", n.testEveryCount)
				for _, example := range examples {
					if example.machine == name {
						t.Run(example.file, func(t *testing.T) { n.testExample(t, example) })
					}
				}
				if name == "p5.48xlarge" {
					t.Run("a plain count takes whole groups", n.testPlainCount)
					t.Run("a whole node waits for the last group", n.testNearMiss)
					t.Run("the scheduler places a whole node", func(t *testing.T) { n.testScheduler(t, 8, 1) })
					t.Run("the scheduler places eight eighths", func(t *testing.T) { n.testScheduler(t, 1, 8) })
					t.Run("migrated manifests run", n.testMigrated)
					t.Run("a migrated whole node is refused at once", n.testMigratedWholeNode)
					if lab.Full() {
						t.Run("Kueue admits a quarter and then the whole", n.testKueue)
					}
					if *timeRefusals {
						t.Run("refusals", n.timeRefusals)
					}
				}
			})
		}
		if *kubernetes == "1.34" {
			return // It has no shares.
		}
		sharing := false
		for _, name := range machinesShortOfCards() {
			t.Run(name+" with shares", func(t *testing.T) {
				becomeMachine(t, l, name, func() {
					if !sharing {
						sharing = true
						l.Install(t, values, "shares: 8")
					} else {
						l.DeletePods(t, l.DriverPods(t)...)
					}
				}).testSharesPack(t)
			})
		}
	})
}

// worthAllocating is false for a machine that has neither an example nor accelerators with cards.
func worthAllocating(t *testing.T, name string) bool {
	t.Helper()
	machine, err := simulate.Lookup(name)
	testkit.Must(t, err)
	return len(machine.NICs) > 0 && machine.Neurons+len(gpuSlice(machine).Spec.Devices) > 0 ||
		slices.ContainsFunc(examples, func(e example) bool { return e.machine == name })
}

// A node is the lab's node as one machine, with what the drivers publish for it.
type node struct {
	*lab.Lab
	machine  simulate.Machine
	snapshot device.Snapshot
	slices   []*resourcev1.ResourceSlice
	classes  classList
	// shared is true if the driver publishes shares.
	shared bool
	// triesOrders selects the allocator of Kubernetes 1.34.
	triesOrders bool
	mostSteps   int
}

// becomeMachine calls replaceDriver, since a new driver does not hold the last machine's cards for lost.
func becomeMachine(t *testing.T, l *lab.Lab, name string, replaceDriver func()) *node {
	t.Helper()
	n := &node{Lab: l, machine: l.SetMachine(t, name)}
	host := device.FromFS(n.machine.FS())
	host.IncludeNeuron()
	var err error
	n.snapshot, err = host.Scan()
	testkit.Must(t, err)
	replaceDriver()
	l.WaitForDriver(t)

	api := l.Client.ResourceV1()
	if err := api.ResourceSlices().Delete(t.Context(), "gpus", metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		testkit.Must(t, err)
	}
	l.Create(t, gpuSlice(n.machine))
	l.WaitFor(t, "the machine's slices", func() error {
		list, err := api.ResourceSlices().List(t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		n.slices, n.shared = nil, false
		var got, want []string
		for i, slice := range list.Items {
			n.slices = append(n.slices, &list.Items[i])
			for _, d := range slice.Spec.Devices {
				if d.Taints != nil {
					// A scan during the change of machines can bring back a card of the last, which would shift the indexes.
					l.Nodes()[0].ForgetCards(t)
					return errors.New(d.Name + " is tainted")
				}
				if slice.Spec.Driver != gpuDriver {
					got, n.shared = append(got, d.Name), n.shared || d.Capacity != nil
				}
			}
		}
		for _, d := range n.snapshot.Devices {
			want = append(want, d.Name)
		}
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			return errors.New("they hold " + strings.Join(got, " "))
		}
		return nil
	})
	classes, err := api.DeviceClasses().List(t.Context(), metav1.ListOptions{})
	testkit.Must(t, err)
	n.classes = classes.Items
	return n
}

// template returns what `fabricwire template` prints for the live node, which without shares must be what it prints
// for the machine.
func (n *node) template(t *testing.T, kind string, count int) string {
	t.Helper()
	live := n.Command(t, n.Kit.Fabricwire, "template", "--node", lab.NodeName, kind, strconv.Itoa(count))
	if n.shared {
		return live
	}
	if simulated := n.Command(t, n.Kit.Fabricwire, "template", "--simulate", n.machine.Name, kind, strconv.Itoa(count)); live != simulated {
		t.Fatalf("for the node:\n%s\nfor the machine:\n%s", live, simulated)
	}
	return live
}

// stanzaOf returns the pod spec in the comment that ends a template.
func stanzaOf(t *testing.T, manifest string) (spec corev1.PodSpec) {
	t.Helper()
	_, stanza, _ := strings.Cut(manifest, "# In the pod's spec:")
	testkit.Must(t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(stanza, "\n#", "\n")), &spec))
	return spec
}

// claimsOf returns the claims that a pod gets from the templates and claims in a manifest.
func claimsOf(t *testing.T, manifest string, pod corev1.PodSpec) (claims []*resourcev1.ResourceClaim) {
	t.Helper()
	specs := map[string]resourcev1.ResourceClaimSpec{}
	for doc := range strings.SplitSeq(manifest, "\n---\n") {
		if strings.Contains(doc, "\nkind: ResourceClaimTemplate\n") {
			var template resourcev1.ResourceClaimTemplate
			testkit.Must(t, yaml.UnmarshalStrict([]byte(doc), &template))
			specs[template.Name] = template.Spec.Spec
		} else if strings.Contains(doc, "\nkind: ResourceClaim\n") {
			var claim resourcev1.ResourceClaim
			testkit.Must(t, yaml.UnmarshalStrict([]byte(doc), &claim))
			specs[claim.Name] = claim.Spec
		}
	}
	for _, item := range pod.ResourceClaims {
		name := *cmp.Or(item.ResourceClaimTemplateName, item.ResourceClaimName)
		spec, ok := specs[name]
		if !ok {
			t.Fatalf("no claim or template %s", name)
		}
		claims = append(claims, &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: item.Name}, Spec: spec})
	}
	return claims
}
