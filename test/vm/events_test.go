package vm_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// names maps each usable card to its verbs name.
type names map[vm.Card]string

const removeAll = "for link in $(ls /sys/class/infiniband); do rdma link delete $link; done\n"

func (s *suite) published(t *testing.T, cards names) error {
	got, wanted := map[string]string{}, map[string]string{}
	for card, name := range cards {
		wanted[card.Name()] = name
	}
	for _, d := range s.Devices(t) {
		if name := d.Attributes["ibName"].StringValue; len(d.Taints) == 0 && name != nil {
			got[d.Name] = *name
		}
	}
	if !maps.Equal(got, wanted) {
		return fmt.Errorf("they have %v, not %v", got, wanted)
	}
	return nil
}

// change runs a script, waits until the slices have just these cards, and reports how long both took.
func (s *suite) change(t *testing.T, what, script string, cards names) {
	t.Helper()
	start := time.Now()
	s.node.Shell(t, script)
	ran := time.Since(start)
	s.WaitFor(t, "the slices after "+what, func() error {
		// WaitFor's own pauses grow too long to measure with.
		err := s.published(t, cards)
		for i := 0; i < 100 && err != nil; i++ {
			time.Sleep(20 * time.Millisecond)
			err = s.published(t, cards)
		}
		return err
	})
	t.Logf("%s: the command took %d ms, and the slice followed %d ms later", what, ran.Milliseconds(), (time.Since(start) - ran).Milliseconds())
}

func (s *suite) lateModules(t *testing.T) {
	s.node.Shell(t, "[ ! -e /sys/class/infiniband ]; [ ! -e /dev/infiniband ]; [ ! -e "+standaloneSpec+" ]")
	if s.WaitForDriver(t).Spec.HostNetwork {
		t.Error("the driver uses the host's network")
	}
	s.node.Shell(t, vm.LoadModules)
	cards := names{0: "rxe0"}
	s.change(t, "the first device", addCards(0), cards)
	rest := ""
	for card := vm.Card(1); card < 8; card++ {
		cards[card] = fmt.Sprint("rxe", int(card))
		rest += card.Add(cards[card])
	}
	s.change(t, "seven more devices", rest, cards)
	s.specHas(t, "rxe7", "uverbs7")
}

// portDown pulls a card's cable: the other end of its veth pair goes down. The kernel sends no RDMA uevent for that.
func (s *suite) portDown(t *testing.T) {
	cards := names{0: "rxe0", 1: "rxe1", 2: "rxe2", 3: "rxe3", 4: "rxe4", 5: "rxe5", 6: "rxe6"}
	s.change(t, "a port's failure", "/bin/ip link set p7 down", cards)
	cards[7] = "rxe7"
	s.change(t, "the port's return", "/bin/ip link set p7 up", cards)
}

func (s *suite) renameAndRemove(t *testing.T) {
	s.change(t, "five removals", "for i in 3 4 5 6 7; do rdma link delete rxe$i; done", names{0: "rxe0", 1: "rxe1", 2: "rxe2"})
	s.change(t, "a removal", "rdma link delete rxe2", names{0: "rxe0", 1: "rxe1"})
	s.change(t, "an addition", vm.Card(2).Add("rxe2"), names{0: "rxe0", 1: "rxe1", 2: "rxe2"})
	// Nothing in /dev changes, so only the kernel's event can tell.
	s.change(t, "a rename", "rdma dev set rxe0 name Fast_0", names{0: "Fast_0", 1: "rxe1", 2: "rxe2"})
	s.specHas(t, "Fast_0", "uverbs0")
	wantOnly(t, s.in(t, s.left, showCards), 0, "Fast_0")
}

func (s *suite) status(t *testing.T, h holder) corev1.ContainerStatus {
	t.Helper()
	return lab.ContainerStatus(s.WaitForPod(t, h.Pod, "to exist", func(*corev1.Pod) bool { return true }), "main")
}

// stop ends the holder's container, and returns its id.
func (s *suite) stop(t *testing.T, h holder) string {
	t.Helper()
	id := s.status(t, h).ContainerID
	s.kill(t, id)
	return id
}

func (s *suite) kill(t *testing.T, containerID string) {
	t.Helper()
	s.node.Shell(t, "runc --root /run/containerd/runc/k8s.io kill "+containerID[len("containerd://"):]+" KILL")
}

// restarted returns the report of the container that has replaced the one with the given id.
func (s *suite) restarted(t *testing.T, h holder, old string) string {
	t.Helper()
	s.WaitForPod(t, h.Pod, "to restart", func(pod *corev1.Pod) bool {
		status := lab.ContainerStatus(pod, "main")
		return status.State.Running != nil && status.ContainerID != old
	})
	return s.report(t, h)
}

func (s *suite) swap(t *testing.T) {
	// With rdma_cm gone too, the kernel deletes the directory.
	s.change(t, "the last removal", removeAll+"rmmod rdma_ucm; [ ! -e /dev/infiniband ]", names{})

	// The right pod's card takes the name and numbers that the left pod's had.
	s.change(t, "a device's return", vm.LoadModules+"\n"+addCards(1), names{1: "rxe0"})
	s.WaitForEvent(t, s.right.Namespace, s.right.Name, "DeviceChanged", "netdev-d1 is now /dev/infiniband/uverbs0")
	oldLeft, oldRight := s.stop(t, s.left), s.stop(t, s.right)
	wantOnly(t, s.restarted(t, s.right, oldRight), 1, "rxe0")
	refused := s.WaitForPod(t, s.left.Pod, "to be refused", func(pod *corev1.Pod) bool {
		waiting := lab.ContainerStatus(pod, "main").State.Waiting
		return waiting != nil && waiting.Reason == "CreateContainerError"
	})
	status := lab.ContainerStatus(refused, "main")
	s.WaitForEvent(t, s.left.Namespace, s.left.Name, "DeviceChanged", "netdev-d0 is not usable")
	want(t, status.State.Waiting.Message, s.left.card.Name())
	if status.ContainerID != oldLeft {
		t.Errorf("the left pod started without its card:\n%s", s.Logs(t, s.left.Pod, "main"))
	}

	s.change(t, "the other's return", vm.Card(0).Add("rxe1"), names{0: "rxe1", 1: "rxe0"})
	wantOnly(t, s.restarted(t, s.left, oldLeft), 0, "rxe1")
	s.specHas(t, "netdev-d0", "uverbs1")
}

func (s *suite) reboot(t *testing.T) {
	oldLeft, oldRight := s.status(t, s.left).ContainerID, s.status(t, s.right).ContainerID
	s.Command(t, s.Kit.Fabricwire, "cordon", lab.NodeName, s.left.card.Name(), "--reason=a bad cable")
	s.node.Reboot(t, "[ ! -e /run/cdi ]\n"+vm.LoadModules+"\n"+addCards(2, 3, 1, 0))
	left, right := s.restarted(t, s.left, oldLeft), s.restarted(t, s.right, oldRight)
	wantOnly(t, left, 0, "rxe3")
	wantOnly(t, right, 1, "rxe2")
	want(t, left, registered)
	want(t, right, registered)
	s.specHas(t, "netdev-d0", "uverbs3")

	// The cordoned card has kept its holder. Under its new name, it takes no other.
	s.WaitForLine(t, func() string {
		return s.Kubectl(t, "get", "resourceslices",
			`--output=jsonpath={range .items[*].spec.devices[*]}{.name} {.attributes.ibName.string} {.taints[*].key}{"\n"}{end}`)
	}, s.left.card.Name()+" rxe3 "+api.CordonTaint)
	s.Command(t, s.Kit.Fabricwire, "uncordon", lab.NodeName)
}
