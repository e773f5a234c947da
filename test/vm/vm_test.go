// Package vm_test shows real RDMA traffic, kernel events and SELinux on a real kernel.
package vm_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/multus"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

// suite is one virtual machine and the two pods that live through all that happens to it.
type suite struct {
	*lab.Lab
	node        *vm.Node
	left, right holder
}

// holder is a pod and the card that it has claimed.
type holder struct {
	*corev1.Pod
	card vm.Card
}

// lasting is a test whose namespaces are emptied only if it fails, which also describes them.
// They go with the machine anyway, and stopping emulated pods is slow.
type lasting struct{ *testing.T }

func (t lasting) Cleanup(f func()) {
	t.T.Cleanup(func() {
		if t.Failed() {
			f()
		}
	})
}

func prepare(ctx context.Context) (lab.Kit, error) {
	if err := vm.Prepare(ctx); err != nil {
		return lab.Kit{}, err
	}
	if lab.Full() {
		return multus.Prepare(ctx, vm.Options)
	}
	return lab.Prepare(ctx, vm.Options)
}

func TestRealKernel(t *testing.T) {
	t.Run("node", func(t *testing.T) { lab.Enter(t, prepare, story) })
	if lab.Full() {
		t.Run("demo", demo)
	}
}

// story shares one guest, because a boot is dear: each step starts where the last one ended.
func story(t *testing.T, kit lab.Kit) {
	l := lab.Start(t, kit, vm.Options)
	s := &suite{Lab: l, node: vm.Start(t, l)}
	t.Log("kernel " + s.node.Shell(t, "uname -r"))
	t.Run("SELinux denial is explained", s.selinuxDenial)
	s.Install(t, vm.Values)
	s.node.Shell(t, "cd "+vm.Checkout+"\n"+s.documented(t, "install.md", "systemctl enable"))
	t.Run("chart's SELinux type cures it", s.selinuxCure)
	if !t.Run("modules load after the plugin", s.lateModules) {
		return
	}

	namespace := s.Namespace(lasting{t})
	s.left, s.right = s.hold(t, namespace, "left", 0, nil), s.hold(t, namespace, "right", 1, nil)
	t.Run("workloads", s.workloads)
	s.running(t, s.left, s.right)
	if lab.Full() {
		t.Run("interfaces from Multus", s.multus)
	}
	t.Run("64 MiB with the plugin away", s.pluginAway)
	t.Run("port goes down", s.portDown)
	t.Run("rename and removal", s.renameAndRemove)
	t.Run("last device goes and numbers swap", s.swap)
	t.Run("reboot with other numbering", s.reboot)
	if lab.Full() {
		t.Run("exclusive netns mode", s.exclusive)
	}
}

func (s *suite) workloads(t *testing.T) {
	tests := map[string]func(*testing.T){"restricted pods exchange data": s.traffic, "memlock": s.memlock, "Podman": s.podman}
	// Starting and stopping pods is most of the emulated processor's work.
	if lab.Full() {
		tests["rdma_cm on the host network"] = s.connectionManager
		tests["inherited memlock"] = s.inheritedMemlock
		tests["mknod opens no other device"] = s.mknod
		tests["user namespace"] = s.userNamespace
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

const (
	// showCards opens each device that it finds.
	showCards = "ibv_devinfo | grep -e hca_id -e node_guid"
	// register64MiB prints its address once it has registered the buffer, and then finds no peer.
	register64MiB = "ibv_rc_pingpong -g 1 -s 67108864 127.0.0.1 2>&1"
	registered    = "local address:"
	notRegistered = "Couldn't register MR"
)

// hold creates a pod whose main process reports its cards and registers memory. change may edit the objects first.
func (s *suite) hold(t *testing.T, namespace, name string, card vm.Card, change func(*resourcev1.ResourceClaim, *corev1.Pod)) holder {
	t.Helper()
	claim, pod := card.Holder(namespace, name, showCards+"; "+register64MiB+"; echo ready")
	if change != nil {
		change(claim, pod)
	}
	s.Create(t, claim, pod)
	return holder{pod, card}
}

func (s *suite) running(t *testing.T, holders ...holder) {
	t.Helper()
	for _, h := range holders {
		s.WaitForPod(t, h.Pod, "to run", func(pod *corev1.Pod) bool { return lab.ContainerStatus(pod, "main").State.Running != nil })
	}
}

// report returns what the holder's main process printed at its latest start.
func (s *suite) report(t *testing.T, h holder) (log string) {
	t.Helper()
	s.running(t, h)
	s.WaitForLine(t, func() string {
		log = s.Logs(t, h.Pod, "main")
		return log
	}, "ready")
	return log
}

// in runs a script through `kubectl exec`, and returns all its output.
func (s *suite) in(t *testing.T, h holder, script string) string {
	t.Helper()
	out, err := s.Exec(t, h.Pod, "main", "sh", "-c", "exec 2>&1\n"+script)
	if err != nil {
		t.Fatalf("%v%s", err, out)
	}
	return out
}

// wantOnly checks that the output of showCards has that card under that name, and no other.
func wantOnly(t *testing.T, out string, card vm.Card, name string) {
	t.Helper()
	if strings.Count(out, "hca_id") != 1 || !strings.Contains(out, "\t"+name+"\n") || !strings.Contains(out, card.GUID()) {
		t.Errorf("want only %s with GUID %s, got:\n%s", name, card.GUID(), out)
	}
}

func want(t *testing.T, out string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(out, text) {
			t.Errorf("want %q in:\n%s", text, out)
		}
	}
}

// documented returns the manual's shell block that holds text, with the lab's image in it.
func (s *suite) documented(t *testing.T, page, text string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(s.Kit.Repository, "docs", page))
	if err != nil {
		t.Fatal(err)
	}
	blocks := strings.Split(string(content), "```")
	i := slices.IndexFunc(blocks, func(block string) bool { return strings.HasPrefix(block, "sh\n") && strings.Contains(block, text) })
	if i < 0 {
		t.Fatalf("docs/%s has no shell block with %q", page, text)
	}
	return strings.ReplaceAll(strings.TrimPrefix(blocks[i], "sh\n"), "IMAGE", vm.Image)
}

// addCards returns the script that adds the cards in that order, as rxe0, rxe1 and so on.
func addCards(cards ...vm.Card) (script string) {
	for i, card := range cards {
		script += card.Add(fmt.Sprint("rxe", i))
	}
	return script
}
