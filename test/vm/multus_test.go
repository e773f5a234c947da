package vm_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/test/lab/multus"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// attached is a holder with an interface from Multus.
type attached struct {
	holder
	address string
}

// attach runs the macvlan recipe for a card, with an interface on parent. oldnew are further changes to its text.
func (s *suite) attach(t *testing.T, namespace string, card, parent vm.Card, oldnew ...string) attached {
	t.Helper()
	address := fmt.Sprintf("192.168.100.1%d", card)
	recipe := multus.Read(t, "macvlan.yaml", append(oldnew,
		"rail0", fmt.Sprint("rail", int(card)),
		`== "ens1f0np0"`, fmt.Sprintf(`== "d%d"`, card),
		`"master": "ens1f0np0"`, fmt.Sprintf(`"master": "d%d"`, parent),
		`"whereabouts", "range"`, fmt.Sprintf(`"host-local", "rangeStart": %q, "subnet"`, address),
	)...)
	main := &recipe.Pod.Spec.Containers[0]
	main.Image = vm.Image
	main.Command[2] = "trap exit TERM; " + main.Command[2] + "; " + showCards + "; echo ready; sleep inf & wait"
	return attached{holder{recipe.Create(t, s.Lab, namespace), card}, address}
}

// cardsWithGID returns the names of the cards, of all on the node, that have the pod's address as a GID.
func (s *suite) cardsWithGID(t *testing.T, a attached) string {
	t.Helper()
	return s.node.Shell(t, fmt.Sprintf("cd /sys/class/infiniband; grep -ls ffff:c0a8:64%02x */ports/1/gids/? | cut -d/ -f1", 10+int(a.card)))
}

// check runs `fabricwire check` in the pod, whose image lacks it.
func (s *suite) check(t *testing.T, a attached) string {
	t.Helper()
	pod := s.WaitForPhase(t, a.Pod, "Running")
	s.node.Shell(t, fmt.Sprintf("cp %s/bin/fabricwire %s/pods/%s/volumes/*/shm", vm.Checkout, s.Options.KubeletDir, pod.UID))
	return s.in(t, a.holder, "/dev/shm/fabricwire check; echo status $?")
}

func (s *suite) multus(t *testing.T) {
	s.node.Shell(t, "modprobe -a macvlan ipvlan\n"+multus.Install(t, s.Lab))
	t.Cleanup(func() { s.node.Shell(t, multus.Disable) })
	namespace := s.Namespace(t)
	server, client := s.attach(t, namespace, 2, 2), s.attach(t, namespace, 3, 3)
	ipvlan := s.attach(t, namespace, 4, 4, `"macvlan", "mode": "bridge"`, `"ipvlan", "mode": "l2"`)
	astray := s.attach(t, namespace, 5, 6)

	t.Run("interface, GID and rdma_cm on the claimed card", func(t *testing.T) {
		for _, a := range []attached{server, client, ipvlan} {
			name, report := fmt.Sprint("rxe", int(a.card)), s.report(t, a.holder)
			wantOnly(t, report, a.card, name)
			want(t, report, "inet "+a.address+"/24")
			if cards := s.cardsWithGID(t, a); cards != name {
				t.Errorf("%s is a GID of %q, want only %s", a.address, cards, name)
			}
			s.in(t, a.holder, "rping -s -p 7000 -a "+a.address+" >/dev/null 2>&1 &")
			s.WaitForLine(t, func() string { return s.node.Shell(t, "rdma resource show cm_id") }, name+"/1 ", "LISTEN", a.address+":7000")
		}
	})
	t.Run("check", func(t *testing.T) {
		if out := s.check(t, server); strings.Contains(out, "GID") || !strings.Contains(out, "status 0") {
			t.Errorf("want no complaint, got:\n%s", out)
		}
		// The card that this pod claimed has the GID of another namespace's net1.
		s.report(t, astray.holder)
		s.node.Shell(t, `/bin/ip netns add other; /bin/ip link add net1 netns other link d5 type macvlan
			/bin/ip -n other address add 192.168.100.99/24 dev net1; /bin/ip -n other link set net1 up
			until grep -qs net1 /sys/class/infiniband/rxe5/ports/1/gid_attrs/ndevs/?; do sleep 1; done`)
		defer s.node.Shell(t, "/bin/ip netns delete other")
		want(t, s.check(t, astray), "gid-outside-namespace", "net1")
	})
	t.Run("doctor and the slice ignore the children", func(t *testing.T) {
		for _, d := range s.Devices(t) {
			if netdev := d.Attributes["netdev"].StringValue; len(d.Taints) > 0 || netdev == nil || d.Name != "netdev-"+*netdev {
				t.Errorf("the slice has %v", &d)
			}
		}
		want(t, s.node.Shell(t, vm.Checkout+"/bin/fabricwire doctor || true"), "hardware: ok")
	})
	t.Run("rping", func(t *testing.T) {
		s.running(t, server.holder, client.holder)
		s.routeSoftRoCE(t, server, client)
		out := s.node.Exchange(t, server.Pod, "timeout 200 rping -s -C 3 -V -a "+server.address,
			client.Pod, "timeout 20 rping -c -C 3 -V -v -a "+server.address+" || { [ $try -gt 5 ] && kill $$; false; }")
		want(t, out, "ping data: rdma-ping-2")
	})
}

// routeSoftRoCE does for the pods' addresses what a card does by itself. Before Linux 7.1, soft-RoCE sends and receives only in
// the first network namespace, whichever has the GID. It leaves by the interface there that has the index of the GID's.
func (s *suite) routeSoftRoCE(t *testing.T, pods ...attached) {
	t.Helper()
	for _, a := range pods {
		want(t, s.in(t, a.holder, "cat /sys/class/net/net1/ifindex"), s.node.Shell(t, "cat /sys/class/net/fabric/ifindex"))
		script := fmt.Sprintf(`/bin/ip address $verb %s/32 dev d%d
			/bin/ip neighbour $verb %[1]s lladdr $(cat /sys/class/net/d%[2]d/address) dev fabric`, a.address, a.card)
		s.node.Shell(t, "verb=add\n"+script)
		t.Cleanup(func() { s.node.Shell(t, "verb=delete\n"+script) })
	}
}
