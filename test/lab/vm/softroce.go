package vm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// Verbs has the files of Image, and fabricwire. Only the guest of RunRoCEGuest has it.
const Verbs Stack = "verbs"

// RunRoCEGuest gives a test one guest with no Kubernetes, for Containers. Its Card N is rxeN, with the node uverbsN.
func RunRoCEGuest(t *testing.T, cards Card, body func(t *testing.T, m *Machine)) {
	t.Helper()
	lab.Enter(t, func(ctx context.Context) (lab.Kit, error) {
		if err := Prepare(ctx); err != nil {
			return lab.Kit{}, err
		}
		return lab.PrepareWithoutCluster(ctx)
	}, func(t *testing.T, kit lab.Kit) {
		d := newDisk(t, kit, 1)
		_, err := verbsImage(t.Context(), d.root.path(Verbs.Root()))
		testkit.Must(t, err)
		// Only a cluster would bring it up, and the test may serve on it.
		_, err = run(t.Context(), "", "ip", "link", "set", "lo", "up")
		testkit.Must(t, err)
		d.root.create(Verbs.Root()+"/bin/fabricwire", func(path string) error { return os.Link(d.root.path(Checkout+"/bin/fabricwire"), path) })
		m := d.start(t, 0)[0]
		var script strings.Builder
		fmt.Fprintf(&script, "%s sch_netem\n/bin/ip netns add %s; /bin/ip -n %[2]s link set lo up\n", LoadModules, PodNetwork)
		for card := range cards {
			script.WriteString(card.Add(fmt.Sprint("rxe", int(card))))
			// Linux 6.12 panics if a queue pair is destroyed while its packets wait for ARP, as a silent card's would.
			for peer := range cards {
				fmt.Fprintf(&script, "/bin/ip neighbour replace %s lladdr $(cat /sys/class/net/d%d/address) dev d%d\n", peer.Address(), peer, card)
			}
		}
		m.Shell(t, script.String())
		body(t, m)
	})
}

// Converse starts a command in a new container, and returns its standard input and output, which are closed when t ends.
func (m *Machine) Converse(t lab.T, c Container, command string) (net.Conn, error) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", m.link.host()+":0")
	if err != nil {
		return nil, err
	}
	// The container's network may not reach the lab, so the guest's root makes the connection.
	// busybox's cat would splice, and keep the pipe locked against its reader while it waits for the socket.
	c.Setup += fmt.Sprintf("\nmkfifo -m 666 in out; nc %s %d -e sh -c 'dd bs=4k <out & dd bs=4k >in' >/dev/null 2>&1 &",
		m.link.host(), listener.Addr().(*net.TCPAddr).Port)
	ended := make(chan error, 1)
	go func() {
		result, err := m.tryIn(t, newContainerName(), c, command+" >/out </in")
		ended <- errors.Join(fmt.Errorf("%s ended with %+v", command, result), err, listener.Close())
	}()
	conn, err := listener.Accept()
	if err != nil {
		return nil, <-ended
	}
	t.Cleanup(func() {
		_ = conn.Close()
		if how := <-ended; t.Failed() {
			t.Logf("%v", how)
		}
	})
	return conn, nil
}

// Silence loses all of a card's packets until the test ends, while its port stays up.
func (m *Machine) Silence(t lab.T, card Card) {
	t.Helper()
	m.Shell(t, fmt.Sprintf("/bin/ip link set p%d nomaster", card))
	t.Cleanup(func() { m.Shell(t, fmt.Sprintf("/bin/ip link set p%d master fabric", card)) })
}

// Delay holds back each packet to a card until the test ends.
func (m *Machine) Delay(t lab.T, card Card, delay time.Duration) {
	t.Helper()
	m.Shell(t, fmt.Sprintf("/bin/tc qdisc add dev p%d root netem delay %dms", card, delay.Milliseconds()))
	t.Cleanup(func() { m.Shell(t, fmt.Sprintf("/bin/tc qdisc delete dev p%d root", card)) })
}
