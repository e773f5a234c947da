package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// repeated returns a machine that has m's functions in each of n PCI domains.
func repeated(m simulate.Machine, n int) simulate.Machine {
	all := simulate.Machine{Name: m.Name}
	for domain := range n {
		move := func(f simulate.Function) simulate.Function {
			domain := strings.NewReplacer("0000:", fmt.Sprintf("%04x:", domain))
			f.Address, f.Parent = domain.Replace(f.Address), domain.Replace(f.Parent)
			return f
		}
		for _, f := range m.Others {
			all.Others = append(all.Others, move(f))
		}
		for _, nic := range m.NICs {
			nic.Function, nic.Verbs, nic.IBName = move(nic.Function), len(all.NICs), fmt.Sprint("efa_", len(all.NICs))
			all.NICs = append(all.NICs, nic)
		}
	}
	return all
}

// scan compares fabricwire with itself on a machine ten times the size.
func (b *bench) scan(t *testing.T) {
	small, large := len(b.machine.NICs), 10*len(b.machine.NICs)
	roots := map[int]string{small: t.TempDir(), large: t.TempDir()}
	for n, root := range roots {
		testkit.Must(t, repeated(b.machine, n/small).Write(root))
	}
	for _, job := range []struct {
		name, note string
		// run returns how many devices it found.
		run func(root string) int
	}{
		{"Scan", "`device.Host.Scan` alone, against itself on the smaller machine.", func(root string) int {
			return len(get(get(device.Open(root))(t).Scan())(t).Devices)
		}},
		{"`cdi generate`", "The whole process with its start, against itself on the smaller machine.", func(root string) int {
			spec, nodes := b.Command(t, b.Kit.Fabricwire, "cdi", "generate", "--root="+root), map[string]bool{}
			for word := range strings.FieldsSeq(spec) {
				if strings.HasPrefix(word, "/dev/infiniband/uverbs") {
					nodes[word] = true
				}
			}
			return len(nodes)
		}},
	} {
		medians := map[int]series{}
		for range rounds(5) {
			took := map[int]series{}
			for turn := range size(3, 1) {
				for _, n := range rotated([]int{small, large}, turn) {
					start := time.Now()
					found := job.run(roots[n])
					if took[n] = append(took[n], milliseconds(time.Since(start))); found != n {
						t.Fatalf("%s found %d of %d devices", job.name, found, n)
					}
				}
			}
			for n := range roots {
				medians[n] = append(medians[n], took[n].quantile(0.5))
			}
		}
		b.table.add(row{name: fmt.Sprintf("%s, %d devices", job.name, small), unit: "ms", own: medians[small], note: job.note})
		b.table.add(row{
			name: fmt.Sprintf("%s, %d devices", job.name, large), unit: "ms", own: medians[large], note: job.note,
			ratios: []ratio{{fmt.Sprint(small, " devices"), medians[small], 11}},
		})
	}
}
