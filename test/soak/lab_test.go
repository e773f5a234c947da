// Package soak_test breaks, upgrades and removes the driver while pods come and go. docs/testing.md has the promises
// that it checks. Without flags it makes the short run; `make soak` makes the long one.
package soak_test

import (
	"flag"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

var (
	kubernetes = flag.String("kubernetes", "1.37", "the cluster's version")
	seed       = flag.Uint64("seed", 1, "decides the pods and the faults")
	podCount   = flag.Int("pods", 0, "the least number of pod lifecycles")
	faultCount = flag.Int("faults", 0, "the number of faults; each kind comes at least once")
	raceCount  = flag.Int("races", 0, "the number of free races between claims and limits; a loss of each kind is always forced")
	outage     = flag.Duration("outage", time.Second, "how long the API server stays away")
	rollOuts   = flag.Int("roll-outs", 2, "the number of surge updates")
	nriTimeout = flag.Duration("nri-timeout", 0, "how long containerd waits for the plugin, in place of the lab's long time")
)

const (
	// memlock is nobody's default, and low enough for a host that cannot raise limits.
	memlock = 3 << 20
	values  = "memlock: 3Mi"
	// cdiDisk is a small file system with the CDI directory on it.
	cdiDisk = "/run/small"
)

func TestFaults(t *testing.T) {
	options := lab.Options{Kubernetes: *kubernetes, CDIDir: cdiDisk + "/cdi", NRITimeout: *nriTimeout}
	if *raceCount > 0 {
		// How often a limit loses depends on this, so it is the kubelet's default.
		options.KubeletConfig = "nodeStatusUpdateFrequency: 10s"
	}
	lab.Run(t, options, func(t *testing.T, l *lab.Lab) {
		testkit.Must(t, os.Mkdir(cdiDisk, 0o755))
		testkit.Must(t, unix.Mount("tmpfs", cdiDisk, "tmpfs", 0, "size=8m,mode=755"))
		h := newHardware(t, l.Options.Machine)
		l.Install(t, values)
		l.WaitForDevices(t, len(h.nics))
		t.Run("soak", func(t *testing.T) { runSoak(t, l, h) })
		t.Run("surge", func(t *testing.T) { surge(t, l, h) })
		t.Run("uninstall", func(t *testing.T) { uninstall(t, l, h) })
		t.Run("kill at each step", func(t *testing.T) { killAtEachStep(t, l) })
	})
}
