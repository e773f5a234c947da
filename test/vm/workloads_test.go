package vm_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/test/lab"
)

const libfabricMessages = "fi_pingpong -p verbs -e msg -S 1024 -I 10 -c"

func (s *suite) traffic(t *testing.T) {
	s.running(t, s.left, s.right)
	for _, h := range []holder{s.left, s.right} {
		out := s.in(t, h, "grep -e ^Uid -e ^CapBnd /proc/self/status; cat /proc/self/attr/current; ibv_devices")
		want(t, out, "Uid:\t1234", "CapBnd:\t0000000000000000", ":container_t:", fmt.Sprint("rxe", int(h.card)))
		want(t, s.in(t, h, "cat /var/run/kubernetes.io/dra-device-attributes/*/*/*/*"), h.card.Name())
		if strings.Count(out, "rxe") != 1 {
			t.Errorf("pod %s lists other devices:\n%s", h.Name, out)
		}
	}
	peer := " " + s.WaitForPhase(t, s.left.Pod, corev1.PodRunning).Status.PodIP
	run := func(command string) string { return s.node.Exchange(t, s.left.Pod, command, s.right.Pod, command+peer) }

	want(t, run("ibv_rc_pingpong -g 1 -s 65536 -n 16 -c -e"), "2097152 bytes in", "GID ::ffff:"+s.left.card.Address())
	if !lab.Full() {
		return
	}
	if out := run("ib_write_bw -x 1 -s 65536 -n 16 -F"); !regexp.MustCompile(`(?m)^ 65536 +16 `).MatchString(out) {
		t.Errorf("ib_write_bw gave no result:\n%s", out)
	}
	want(t, run("FI_VERBS_GID_IDX=1 fi_pingpong -p verbs -e dgram -S 1024 -I 10 -c"), "1k      10      =10")

	// rdma_cm looks for the card's address in the pod's own network namespace.
	out := s.in(t, s.left, fmt.Sprintf(`rping -s -a %s
		%s & while kill -0 $!; do sleep 1; %[2]s 127.0.0.1; done; true`, s.left.card.Address(), libfabricMessages))
	want(t, out, "rdma_bind_addr: Cannot assign requested address", "fi_passive_ep()", "(No such device)")
}

func onHostNetwork(_ *resourcev1.ResourceClaim, pod *corev1.Pod) { pod.Spec.HostNetwork = true }

func (s *suite) connectionManager(t *testing.T) {
	namespace := s.PrivilegedNamespace(t)
	server, client := s.hold(t, namespace, "server", 2, onHostNetwork), s.hold(t, namespace, "client", 3, onHostNetwork)
	wantOnly(t, s.report(t, server), 2, "rxe2")
	wantOnly(t, s.report(t, client), 3, "rxe3")

	// Both addresses are this host's, so the client must say which is its own.
	to, from := server.card.Address(), client.card.Address()
	want(t, s.node.Exchange(t, server.Pod, "rping -s -C 3 -V -a "+to, client.Pod, "rping -c -C 3 -V -v -a "+to+" -I "+from), "ping data: rdma-ping-2")
	// fi_pingpong cannot be told that, so both its ends use one card.
	want(t, s.node.Exchange(t, server.Pod, libfabricMessages, server.Pod, libfabricMessages+" "+to), "1k      10      =10")
}

func (s *suite) memlock(t *testing.T) {
	want(t, s.report(t, s.left), registered)
	want(t, s.in(t, s.left, register64MiB+"; true"), registered)
}

func (s *suite) inheritedMemlock(t *testing.T) {
	control := s.hold(t, s.Namespace(t), "control", 4, func(claim *resourcev1.ResourceClaim, _ *corev1.Pod) {
		lab.Configure(claim, `"memlock": "inherit"`)
	})
	want(t, s.report(t, control), notRegistered)
	want(t, s.in(t, control, register64MiB+"; true"), notRegistered)
}

// pluginAway hides the runtime's socket from a driver that it then kills, so that no plugin sees the container made.
func (s *suite) pluginAway(t *testing.T) {
	driver := lab.ContainerStatus(s.WaitForDriver(t), lab.DriverContainer)
	s.node.Shell(t, "mv /run/nri/nri.sock /run/nri/hidden")
	s.kill(t, driver.ContainerID)
	want(t, s.restarted(t, s.left, s.stop(t, s.left)), registered)
	want(t, s.in(t, s.left, register64MiB+"; true"), notRegistered)
	s.node.Shell(t, "mv /run/nri/hidden /run/nri/nri.sock")
	s.WaitForEvent(t, s.left.Namespace, s.left.Name, "MemlockNotInExec")
	s.WaitForDriver(t)
}

func (s *suite) mknod(t *testing.T) {
	h := s.hold(t, s.PrivilegedNamespace(t), "mknod", 5, func(_ *resourcev1.ResourceClaim, pod *corev1.Pod) {
		security := pod.Spec.Containers[0].SecurityContext
		security.RunAsNonRoot, security.RunAsUser = nil, new(int64(0))
		security.Capabilities.Add = []corev1.Capability{"MKNOD"}
		state := &corev1.HostPathVolumeSource{Path: s.Options.KubeletDir + "/plugins/fabricwire.io"}
		pod.Spec.Volumes = []corev1.Volume{{Name: "state", VolumeSource: corev1.VolumeSource{HostPath: state}}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "state", MountPath: "/state", ReadOnly: true}}
	})
	s.running(t, h)
	// Anyone may read this file by its mode, so the label of the driver's files is what denies it.
	want(t, s.in(t, h, "head -c 1 /state/memlock-hook; true"), "Permission denied")
	out := s.in(t, h, `for node in uverbs5 uverbs0; do
		mknod /dev/$node c $(tr : ' ' < /sys/class/infiniband_verbs/$node/dev) && echo made $node
		(: <> /dev/$node) && echo opened $node
	done; true`)
	want(t, out, "opened uverbs5", "made uverbs0", "/dev/uverbs0: Operation not permitted")
}

func (s *suite) userNamespace(t *testing.T) {
	h := s.hold(t, s.Namespace(t), "userns", 6, func(_ *resourcev1.ResourceClaim, pod *corev1.Pod) { pod.Spec.HostUsers = new(false) })
	report := s.report(t, h)
	wantOnly(t, report, 6, "rxe6")
	want(t, report, registered)
	if mapping := strings.Fields(s.in(t, h, "cat /proc/self/uid_map")); mapping[1] == "0" {
		t.Errorf("the pod has the host's users: %v", mapping)
	}
	s.running(t, s.right)
	const command = "ibv_rc_pingpong -g 1 -n 4 -c -e -p 18600"
	peer := s.WaitForPhase(t, h.Pod, corev1.PodRunning).Status.PodIP
	want(t, s.node.Exchange(t, h.Pod, command, s.right.Pod, command+" "+peer), "32768 bytes in")
}
