package bench

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// offer is the machine's cards that a driver publishes without a taint. A peer may publish other devices too.
type offer struct {
	pool    string
	devices []string
	// address is the attribute that holds a card's PCI address.
	address resourcev1.QualifiedName
}

// sliceWatch follows one driver's slices.
type sliceWatch struct {
	watch.Interface
	bench  *bench
	slices map[string]resourcev1.ResourceSliceSpec
}

func slicesOf(d *driver) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: resourcev1.ResourceSliceSelectorDriver + "=" + d.name}
}

func (b *bench) watchSlices(t *testing.T, d *driver) *sliceWatch {
	events := get(b.Client.ResourceV1().ResourceSlices().Watch(t.Context(), slicesOf(d)))(t)
	return &sliceWatch{events, b, map[string]resourcev1.ResourceSliceSpec{}}
}

// await returns at the first change after which n cards are on offer.
func (w *sliceWatch) await(t *testing.T, p *process, n int) offer {
	t.Helper()
	for timeout := time.After(w.bench.Options.Timeout); ; {
		select {
		case <-p.alive.Done():
			t.Fatal(context.Cause(p.alive))
		case <-timeout:
			t.Fatalf("%s offers %d cards by their PCI address, not %d", p.name, len(w.offer().devices), n)
		case event := <-w.ResultChan():
			slice, ok := event.Object.(*resourcev1.ResourceSlice)
			if !ok {
				t.Fatalf("the watch of %s's slices ended: %v", p.name, event.Object)
			}
			if w.slices[slice.Name] = slice.Spec; event.Type == watch.Deleted {
				delete(w.slices, slice.Name)
			}
			if now := w.offer(); len(now.devices) == n {
				return now
			}
		}
	}
}

func (w *sliceWatch) offer() (o offer) {
	for _, slice := range w.slices {
		for _, d := range slice.Devices {
			for _, name := range slices.Sorted(maps.Keys(d.Attributes)) {
				value := d.Attributes[name].StringValue
				isCard := func(nic simulate.NIC) bool { return nic.Address == *value }
				if value != nil && len(d.Taints) == 0 && slices.ContainsFunc(w.bench.machine.NICs, isCard) {
					o = offer{slice.Pool.Name, append(o.devices, d.Name), cmp.Or(o.address, name)}
					break
				}
			}
		}
	}
	return o
}

func (b *bench) startUp(t *testing.T) {
	if *fullFlag { // The first start reads the program from disk.
		for _, p := range b.start(t, nil, b.drivers()...) {
			p.stop()
		}
	}
	took := figures{}
	for round := range rounds(5) {
		for _, d := range rotated(b.drivers(), round) {
			// The kubelet looks for new plugins once a second, and starts must not fall in step with that.
			settle(rand.N(time.Second))
			p, published, start := b.begin(t, d, launch{})
			published.await(t, p, len(b.machine.NICs))
			took.add(d, milliseconds(time.Since(start)))
			published.Stop()
			p.stop()
		}
	}
	b.report(row{name: "Start to slice published", unit: "ms"}, took, 1.1, 0)
}

func (b *bench) change(t *testing.T) {
	p, published, _ := b.begin(t, b.own, launch{})
	all := len(b.machine.NICs)
	published.await(t, p, all)
	var lost, back, down series
	for round := range rounds(5) {
		nic := b.machine.NICs[round%all] // One that kept failing would be held back.
		timed := func(change func(string, simulate.NIC) error, offered int) float64 {
			settle(500 * time.Millisecond)
			start := time.Now()
			testkit.Must(t, change(lab.HardwareRoot, nic))
			published.await(t, p, offered)
			return milliseconds(time.Since(start))
		}
		lost, back = append(lost, timed(simulate.Remove, all-1)), append(back, timed(simulate.Add, all))
		if nic.Driver != "efa" { // An EFA's port never goes down.
			port := func(state string) func(string, simulate.NIC) error {
				return func(root string, nic simulate.NIC) error { return simulate.SetPortState(root, nic, state) }
			}
			settle(rand.N(2 * time.Second)) // Ports are polled.
			down = append(down, timed(port(simulate.Down), all-1))
			timed(port(simulate.Active), all)
		}
	}
	const note = "The floor does not watch its devices, and a peer may rely on kernel events, which simulated hardware does not raise."
	b.table.add(row{name: "Device lost to slice", unit: "ms", own: lost, most: new(1000.0), note: note})
	b.table.add(row{name: "Device back to slice", unit: "ms", own: back, most: new(1000.0), note: note})
	if down != nil {
		b.table.add(row{name: "Port down to slice", unit: "ms", own: down, most: new(3000.0), note: note})
	}
}
