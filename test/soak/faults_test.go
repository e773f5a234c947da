package soak_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// fault is a kind of fault.
type fault struct {
	name string
	// weight is its share of a long run.
	weight int
	// inject causes the fault, calls meanwhile while that lasts, and takes the cause away again.
	inject func(s *soak, meanwhile func())
	// nests is true if it can strike while any other fault lasts.
	nests bool
	// restartsPlugin and cutsNRI say how it takes the plugin from the runtime, if it does.
	restartsPlugin, cutsNRI bool
}

// Those that restart the plugin come first; see deal.
var faults = []fault{
	{name: "plugin killed", weight: 13, inject: (*soak).killPlugin, nests: true, restartsPlugin: true},
	{name: "state file truncated, plugin killed", weight: 7, inject: (*soak).truncateAndKill, nests: true, restartsPlugin: true},
	{name: "CDI directory deleted", weight: 5, inject: (*soak).deleteCDIDir, nests: true, restartsPlugin: true},
	{name: "card unplugged, plugin killed", weight: 3, inject: (*soak).unplugAndKill, restartsPlugin: true},
	{name: "node tainted, plugin's pod deleted", weight: 3, inject: (*soak).taintAndDeletePlugin, restartsPlugin: true},
	{name: "CDI specs deleted", weight: 7, inject: (*soak).deleteSpecs, nests: true},
	{name: "CDI disk full", weight: 6, inject: (*soak).fillDisk},
	{name: "state file truncated", weight: 4, inject: (*soak).truncateState, nests: true},
	{name: "kubelet restarted", weight: 4, inject: (*soak).restartKubelet},
	{name: "containerd restarted", weight: 4, inject: (*soak).restartContainerd, cutsNRI: true},
	{name: "API server away", weight: 1, inject: (*soak).stopAPIServer},
	{name: "slices deleted", weight: 4, inject: (*soak).deleteSlices},
	{name: "device removed", weight: 6, inject: (*soak).removeDevice},
	{name: "card lost a command", weight: 5, inject: (*soak).loseCommand},
	{name: "firmware hung", weight: 2, inject: (*soak).hangFirmware},
	{name: "cards cordoned", weight: 4, inject: (*soak).cordonCards},
	{name: "devices renumbered", weight: 11, inject: (*soak).renumberDevices, nests: true},
	{name: "pod force-deleted", weight: 8, inject: (*soak).forceDelete},
}

// linger keeps a fault's cause in place for up to limit, so that pods run into it.
func (s *soak) linger(limit time.Duration) {
	sleep(s.t.Context(), limit/3+time.Duration(s.random.Int64N(int64(limit*2/3))))
}

func (s *soak) killPlugin(meanwhile func()) {
	plugin, err := s.plugin()
	testkit.Must(s.t, err)
	testkit.Must(s.t, unix.Kill(plugin.pid, unix.SIGKILL))
	s.WaitFor(s.t, "the plugin to end", func() error {
		if now, _ := s.plugin(); now.id == plugin.id {
			return errors.New("it runs")
		}
		return nil
	})
	meanwhile()
}

// taintAndDeletePlugin keeps the taint on until the DaemonSet has replaced the pod, which it does only if it tolerates that.
func (s *soak) taintAndDeletePlugin(meanwhile func()) {
	const taint = "example.com/repair:NoSchedule"
	old, err := s.plugin()
	testkit.Must(s.t, err)
	s.Kubectl(s.t, "taint", "node", lab.NodeName, taint)
	s.Kubectl(s.t, "delete", "pod", old.pod, "--namespace", old.namespace)
	s.comesTrue(recovers, func() error {
		now, err := s.plugin()
		if err == nil && now.pod == old.pod {
			return errors.New("the deleted pod still runs")
		}
		return err
	})
	s.Kubectl(s.t, "taint", "node", lab.NodeName, taint+"-")
	meanwhile()
}

// truncateState goes unnoticed until the plugin next reads its files.
func (s *soak) truncateState(meanwhile func()) {
	pick, keep := s.random.Int(), s.random.Float64()
	s.WaitFor(s.t, "a state file", func() error {
		files, _ := filepath.Glob(s.pluginDir() + "/claims/*.json")
		if len(files) == 0 {
			return errors.New("there is none")
		}
		file := files[pick%len(files)]
		info, err := os.Stat(file)
		if err != nil {
			return err
		}
		return os.Truncate(file, int64(keep*float64(info.Size())))
	})
	meanwhile()
}

func (s *soak) truncateAndKill(meanwhile func()) {
	s.truncateState(func() { s.killPlugin(meanwhile) })
}

// deleteCDIDir kills the plugin's mount of it. The plugin exits, and the kubelet makes the directory again.
func (s *soak) deleteCDIDir(meanwhile func()) {
	s.WaitFor(s.t, "the CDI directory to be deleted", func() error { return os.RemoveAll(s.Options.CDIDir) })
	meanwhile()
}

func (s *soak) deleteSpecs(meanwhile func()) {
	files, _ := filepath.Glob(s.Options.CDIDir + "/*")
	for _, file := range files {
		testkit.Must(s.t, os.RemoveAll(file))
	}
	meanwhile()
}

// fillDisk goes on taking the space that unprepared claims give back.
func (s *soak) fillDisk(meanwhile func()) {
	filler, err := os.Create(cdiDisk + "/filler")
	testkit.Must(s.t, err)
	page := make([]byte, os.Getpagesize())
	fill := func() (err error) {
		for err == nil {
			_, err = filler.Write(page)
		}
		return err
	}
	if err := fill(); !errors.Is(err, unix.ENOSPC) {
		s.t.Fatalf("fill the CDI disk: %v", err)
	}
	stop := background(s.t, func(ctx context.Context) {
		for sleep(ctx, 10*time.Millisecond) {
			_ = fill()
		}
	})
	meanwhile()
	s.linger(5 * time.Second)
	stop()
	testkit.Must(s.t, errors.Join(filler.Close(), os.Remove(filler.Name())))
}

func (s *soak) restartKubelet(meanwhile func()) {
	s.Kubelet.Kill()
	meanwhile()
	s.Kubelet.Start(s.t)
}

func (s *soak) restartContainerd(meanwhile func()) {
	s.Containerd.Kill()
	meanwhile()
	s.Containerd.Start(s.t)
}

func (s *soak) stopAPIServer(meanwhile func()) {
	s.APIServer.Kill()
	meanwhile()
	sleep(s.t.Context(), *outage)
	s.APIServer.Start(s.t)
}

func (s *soak) deleteSlices(meanwhile func()) {
	testkit.Must(s.t, s.Client.ResourceV1().ResourceSlices().DeleteCollection(s.t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	meanwhile()
}

// pickCards returns cards that are present. The first is one that a container holds, if any does.
func (s *soak) pickCards(count int) (picked []*simulate.NIC) {
	present, holders := s.hardware.now().nodes, s.holders(s.census.running(s.namespace, ""))
	for _, i := range s.random.Perm(len(s.hardware.nics)) {
		if nic := &s.hardware.nics[i]; present[cardName(*nic)] != "" {
			picked = append(picked, nic)
		}
	}
	held := max(0, slices.IndexFunc(picked, func(nic *simulate.NIC) bool {
		return slices.ContainsFunc(holders, func(h holder) bool { return slices.Contains(h.cards, cardName(*nic)) })
	}))
	picked[0], picked[held] = picked[held], picked[0]
	return picked[:count]
}

func (s *soak) removeDevice(meanwhile func()) {
	nic := s.pickCards(1)[0]
	s.hardware.remove(s.t, nic)
	meanwhile()
	s.comesTrue(published, s.slicesMatch)
	s.linger(3 * time.Second)
	s.hardware.add(s.t, nic)
}

func (s *soak) unplugAndKill(meanwhile func()) {
	nic := s.pickCards(1)[0]
	s.hardware.fail(s.t, nic, simulate.Unplug)
	s.killPlugin(meanwhile)
	s.awaitPlugin(true)
	s.comesTrue(remembered, func() error { return s.withholds(cardName(*nic), health.Lost) })
	s.hardware.add(s.t, nic)
}

// loseCommand ends as an administrator would end it, by binding the driver again.
func (s *soak) loseCommand(meanwhile func()) {
	nic := s.pickCards(1)[0]
	s.hardware.fail(s.t, nic, func(root string, nic simulate.NIC) error {
		return simulate.SetCounter(root, nic, health.LostCommands, 1)
	})
	meanwhile()
	s.comesTrue(published, s.slicesMatch)
	s.linger(3 * time.Second)
	s.hardware.remove(s.t, nic)
	s.hardware.add(s.t, nic)
}

// hangFirmware leaves the layout as it is, since containers rightly start with the card until the hang is certain.
func (s *soak) hangFirmware(meanwhile func()) {
	meanwhile()
	nic := s.pickCards(1)[0]
	answer, err := simulate.HangCommands(lab.HardwareRoot, *nic)
	// The counter gains a few keep-alives on whatever it had, and then stops.
	keepAlives := uint64(4*s.done + 3)
	testkit.Must(s.t, err, simulate.SetCounter(lab.HardwareRoot, *nic, health.KeepAlives, keepAlives))
	s.comesTrue(remembered, func() error { return s.withholds(cardName(*nic), health.Unresponsive) })
	testkit.Must(s.t, answer(), simulate.SetCounter(lab.HardwareRoot, *nic, health.KeepAlives, keepAlives+1))
}

// renumberDevices brings each card back under the number of another, as a reload of their kernel driver can.
func (s *soak) renumberDevices(meanwhile func()) {
	nics := s.pickCards(2 + s.random.IntN(2))
	var numbers []int
	for _, nic := range nics {
		numbers = append(numbers, nic.Verbs)
		s.hardware.remove(s.t, nic)
	}
	meanwhile()
	for i, nic := range nics {
		nic.Verbs = numbers[(i+1)%len(nics)]
		s.hardware.add(s.t, nic)
	}
}

// forceDelete makes a pod outlive its claim, so that the scheduler hands out devices that are still in use.
func (s *soak) forceDelete(meanwhile func()) {
	var v victim
	select {
	case v = <-s.victims:
	case <-time.After(patience):
		s.holds(unstuck, errors.New("no pod starts that could be force-deleted"))
		meanwhile()
		return
	}
	// While its shim is stopped, nothing can end a container.
	runs := s.runsOf(v.pods[0], "main")
	shim, err := parentOf(runs[len(runs)-1].pid)
	testkit.Must(s.t, err)
	testkit.Must(s.t, unix.Kill(shim, unix.SIGSTOP))
	for _, pod := range v.pods {
		testkit.Must(s.t, s.Client.CoreV1().Pods(s.namespace).Delete(s.t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
	}
	close(v.deleted)
	meanwhile()
	s.linger(7 * time.Second)
	testkit.Must(s.t, unix.Kill(shim, unix.SIGCONT))
}

func parentOf(pid int) (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "PPid:")
	return strconv.Atoi(strings.Fields(rest)[0])
}
