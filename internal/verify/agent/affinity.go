package agent

import (
	"fmt"
	"io/fs"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// startNear starts a program on the processors of the card's NUMA node, if the container has any of them.
// From the other socket, a sound card can look slow.
func startNear(cmd *exec.Cmd, fsys fs.FS, card device.Device) error {
	var allowed, near unix.CPUSet
	if card.NUMANode != nil && unix.SchedGetaffinity(0, &allowed) == nil {
		cpus, _ := cpuset.Parse(hostfs.Optional(fsys, fmt.Sprintf("sys/devices/system/node/node%d/cpulist", *card.NUMANode)))
		for _, cpu := range cpus.List() {
			if allowed.IsSet(cpu) {
				near.Set(cpu)
			}
		}
	}
	if near.Count() < 2 {
		return cmd.Start()
	}
	started := make(chan error)
	go func() {
		// A child inherits its thread's affinity. The thread stays locked, and so ends with the goroutine.
		runtime.LockOSThread()
		_ = unix.SchedSetaffinity(0, &near) // the program runs anywhere otherwise
		started <- cmd.Start()
	}()
	return <-started
}
