package node

import (
	"context"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestAVanishedCardIsRememberedForTheBootUntilItIsForgotten(t *testing.T) {
	config, root := testConfig(t), t.TempDir()
	machine, err := simulate.Lookup("p4d.24xlarge")
	testkit.Must(t, err, machine.Write(root))
	memory, err := config.Memory()
	testkit.Must(t, err)
	var p *Plugin
	stop := func() {}
	restart := func() []Device {
		stop()
		config.Host, err = device.Open(root)
		testkit.Must(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		p, err = Start(ctx, config)
		testkit.Must(t, err)
		stop = func() { cancel(); testkit.Must(t, p.Wait()) }
		testkit.Eventually(t, "a file for each card", func() bool {
			names, _ := memory.Names()
			return p.env.State().Settled && len(names) == len(p.env.State().Devices)
		})
		return p.env.State().Devices
	}
	defer func() { stop() }()
	lost := func(devices []Device) int {
		return len(slices.DeleteFunc(slices.Clone(devices), func(d Device) bool { return d.Code != health.Lost }))
	}

	whole := restart()
	stop()
	testkit.Must(t, simulate.Unplug(root, machine.NICs[0]), simulate.Unplug(root, machine.NICs[1]), simulate.Unplug(root, machine.NICs[2]))
	if got := restart(); lost(got) != 3 || !reflect.DeepEqual(got[0].Device, whole[0].Device) {
		t.Fatalf("three cards went while no plugin ran, and the next has %+v", got)
	}
	testkit.Must(t, os.Truncate(filepath.Join(memory.Dirs()[1], whole[1].Name+".json"), 9))
	if got := restart(); lost(got) != 3 {
		t.Fatalf("with a damaged file it has %+v", got)
	}

	testkit.Must(t, memory.Forget(whole[3].Name), memory.Forget(card))
	testkit.Eventually(t, "the lost card to go, and the sound one's file to return", func() bool {
		names, _ := memory.Names()
		return len(p.env.State().Devices) == 3 && slices.Contains(names, whole[3].Name)
	})
	if got := restart(); len(got) != 3 || lost(got) != 2 {
		t.Fatalf("after one was forgotten it has %+v", got)
	}

	stop()
	testkit.Must(t, os.Rename(memory.Dirs()[1], filepath.Join(memory.Dirs()[0], "earlier-boot")))
	got := restart()
	if boots, _ := os.ReadDir(memory.Dirs()[0]); len(got) != 1 || len(boots) != 1 {
		t.Errorf("after a reboot it has %+v, and the directories %v", got, boots)
	}
}
