package vm

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// RoCENode is a node with soft-RoCE devices that reach those of another.
type RoCENode struct {
	*Node
	Cards []Card
}

// StartRoCEPair boots two nodes for a lab that was started with Options. Each has Image and two soft-RoCE devices,
// and a tunnel joins their Ethernet segments.
func StartRoCEPair(t lab.T, l *lab.Lab) (pair []RoCENode) {
	t.Helper()
	d := newDisk(t, l.Kit, 2)
	image, err := verbsImage(t.Context(), filepath.Join(d.dir, "image"))
	testkit.Must(t, err)
	for i, node := range startNodes(t, l, d, 0, image) {
		n := RoCENode{node, []Card{Card(2 * i), Card(2*i + 1)}}
		script := fmt.Sprintf("%s vxlan sch_netem\n/bin/ip link add tunnel up master fabric type vxlan id 1 remote %s dstport 4789\n",
			LoadModules, link(1-i).guest())
		// Both guests have all eight ports, with the same addresses.
		for port := range Card(8) {
			if port != n.Cards[0] && port != n.Cards[1] {
				script += fmt.Sprintf("/bin/ip link delete d%d\n", port)
				continue
			}
			script += fmt.Sprintf("/bin/ip link set d%d mtu 1400\n", port) + port.Add(fmt.Sprint("rxe", int(port)))
		}
		n.Shell(t, script)
		pair = append(pair, n)
	}
	return pair
}

// Silence loses all of a card's packets until the test ends, while its port stays up.
func (n RoCENode) Silence(t lab.T, card Card) {
	t.Helper()
	n.Shell(t, fmt.Sprintf("/bin/ip link set p%d nomaster", card))
	t.Cleanup(func() { n.Shell(t, fmt.Sprintf("/bin/ip link set p%d master fabric", card)) })
}

// Delay holds back each packet to a card until the test ends.
func (n RoCENode) Delay(t lab.T, card Card, delay time.Duration) {
	t.Helper()
	n.Shell(t, fmt.Sprintf("/bin/tc qdisc add dev p%d root netem delay %dms", card, delay.Milliseconds()))
	t.Cleanup(func() { n.Shell(t, fmt.Sprintf("/bin/tc qdisc delete dev p%d root", card)) })
}
