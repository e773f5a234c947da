package vm_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

func (s *suite) selinuxDenial(t *testing.T) {
	want(t, s.node.Shell(t, "cat /sys/fs/selinux/enforce"), "1")
	if err := s.Helm(t, []string{vm.Values, `seLinux: {type: ""}`}); err != nil {
		t.Fatal(err)
	}
	// The termination message is what `kubectl describe pod` shows.
	message := s.WaitForLine(t, func() (messages string) {
		for _, pod := range s.DriverPods(t) {
			status := lab.ContainerStatus(pod, lab.DriverContainer)
			for _, state := range []corev1.ContainerState{status.State, status.LastTerminationState} {
				if state.Terminated != nil {
					messages += state.Terminated.Message
				}
			}
		}
		return messages
	}, "permission denied")
	t.Log(message)
	want(t, message, " /var/", "SELinux context system_u:system_r:container_t:s0:c", "seLinuxOptions.type", "spc_t")
	want(t, s.node.Shell(t, "dmesg | grep avc:"), "denied", `comm="fabricwire"`)
}

func (s *suite) selinuxCure(t *testing.T) {
	process := s.node.Shell(t, `for status in $(grep -ls '^Uid:.65532' /proc/[0-9]*/status); do cat $status ${status%/*}/attr/current; done`)
	want(t, process, "Name:\tfabricwire", ":spc_t:", "CapBnd:\t0000000000000002")
}
