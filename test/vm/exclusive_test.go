package vm_test

import (
	"testing"

	"github.com/fabricwire/fabricwire/test/lab/vm"
)

func (s *suite) exclusive(t *testing.T) {
	// `rdma system set` is refused while any pod has a network namespace, so load the modules afresh.
	s.change(t, "unloading", removeAll+"rmmod rdma_ucm rdma_cm iw_cm ib_cm rdma_rxe ib_uverbs ib_core", names{})
	s.change(t, "reloading", "modprobe ib_core netns_mode=0\n"+vm.LoadModules+"\n"+addCards(2, 3), names{2: "rxe0", 3: "rxe1"})

	namespace := s.PrivilegedNamespace(lasting{t})
	isolated, host := s.hold(t, namespace, "isolated", 2, nil), s.hold(t, namespace, "host", 3, onHostNetwork)
	t.Log(s.WaitForEvent(t, namespace, isolated.Name, "Failed", "exclusive", "hostNetwork"))
	report := s.report(t, host)
	wantOnly(t, report, 3, "rxe1")
	want(t, report, registered)
	if status := s.status(t, isolated); status.ContainerID != "" {
		t.Errorf("the refused pod has a container: %+v", status)
	}
	want(t, s.node.Shell(t, "rdma system show; rdma system set netns shared || true"), "netns exclusive", "busy")

	// The kernel moves only a device whose driver can disassociate its users. Soft-RoCE's, like EFA's, cannot.
	out, _ := s.node.Try(t, "/bin/ip netns add target; rdma dev set rxe0 netns target")
	want(t, out, "Operation not supported")
}
