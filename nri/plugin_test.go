package nri

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

var due = cdi.Edits{
	Nodes:   []device.Node{{Path: "/dev/infiniband/uverbs3", Major: 231, Minor: 195}},
	Mounts:  []cdi.Mount{{HostPath: "/opt/amazon/efa", ContainerPath: "/opt/efa"}},
	Memlock: cdi.Unlimited,
}

var hook = &specs.Hook{Path: "/plugin/memlock-hook"}

// source treats containers by their names.
type source struct {
	baseline grant.Baseline

	mu       sync.Mutex
	warnings []string
}

func (*source) Due(_ context.Context, c Container) (Due, error) {
	switch c.Name {
	case "holder":
		return Due{Edits: due, Hook: hook}, nil
	case "modest":
		return Due{Edits: cdi.Edits{Nodes: due.Nodes, Memlock: 1 << 20}}, nil
	case "unproven":
		return Due{Edits: due, Unproven: true}, nil
	case "injected":
		return Due{Edits: cdi.Edits{Nodes: due.Nodes}, ViaNRI: true}, nil
	case "late":
		return Due{}, fmt.Errorf("no answer: %w", context.DeadlineExceeded)
	}
	return Due{}, nil
}

func (s *source) Baseline() grant.Baseline { return s.baseline }

func (s *source) Warn(c Container, reason, _ string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.warnings = append(s.warnings, c.ID+" "+reason)
}

func (s *source) warned() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.warnings)
}

var pod = &api.PodSandbox{Id: "sandbox", Name: "job", Namespace: "ml", Uid: "p1"}

// startRuntime runs the same NRI code that containerd and CRI-O embed.
func startRuntime(t *testing.T, socket string, running ...*api.Container) *adaptation.Adaptation {
	t.Helper()
	synchronize := func(ctx context.Context, send adaptation.SyncCB) error {
		_, err := send(ctx, []*api.PodSandbox{pod}, running)
		return err
	}
	update := func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) { return nil, nil }
	runtime, err := adaptation.New("containerd", "v2.4.2", synchronize, update,
		adaptation.WithSocketPath(socket), adaptation.WithPluginPath(t.TempDir()), adaptation.WithPluginConfigPath(t.TempDir()))
	if err == nil {
		err = runtime.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(runtime.Stop)
	return runtime
}

func connect(t *testing.T, runtime *adaptation.Adaptation, socket string) *source {
	t.Helper()
	s := &source{}
	plugin := Start(t.Context(), socket, s)
	if err := plugin.Err(); err != nil {
		t.Fatal(err)
	}
	// A runtime takes this lock for each container, and so waits for the registration to end.
	runtime.BlockPluginSync().Unblock()
	return s
}

func container(id, name string, minor int64, memlock uint64) *api.Container {
	c := &api.Container{Id: id, Name: name, PodSandboxId: pod.GetId(), State: api.ContainerState_CONTAINER_RUNNING, Linux: &api.LinuxContainer{}}
	if minor != 0 {
		c.Linux.Devices = []*api.LinuxDevice{{Path: fmt.Sprint("/dev/infiniband/uverbs", minor-192), Type: "c", Major: 231, Minor: minor}}
		c.Mounts = []*api.Mount{{Source: "/opt/amazon/efa", Destination: "/opt/efa"}}
	}
	if memlock != 0 {
		c.Rlimits = []*api.POSIXRlimit{{Type: grant.MemlockType, Soft: memlock, Hard: memlock}}
	}
	return c
}

func create(t *testing.T, runtime *adaptation.Adaptation, c *api.Container) (string, error) {
	reply, err := runtime.CreateContainer(t.Context(), &api.CreateContainerRequest{Pod: pod, Container: c})
	adjust := reply.GetAdjust()
	return fmt.Sprintf("%d nodes, %d mounts, %d limits", len(adjust.GetLinux().GetDevices()), len(adjust.GetMounts()), len(adjust.GetRlimits())), err
}

func TestContainersGetOnlyWhatTheyLackEvenWithTwoPluginsConnected(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	runtime := startRuntime(t, socket)
	first := connect(t, runtime, socket)
	second := connect(t, runtime, socket)
	extra := container("extra", "holder", 195, 0)
	extra.Linux.Devices = append(extra.Linux.Devices, container("", "", 200, 0).GetLinux().GetDevices()...)
	gated := container("gated", "holder", 195, 0)
	gated.Mounts = append(gated.Mounts, &api.Mount{Source: Gate.HostPath, Destination: Gate.ContainerPath})
	for _, c := range []struct {
		container *api.Container
		want      string
	}{
		{container("sidecar", "sidecar", 0, 0), "0 nodes, 0 mounts, 0 limits"},
		{container("cdi-off", "holder", 0, 0), "1 nodes, 1 mounts, 1 limits"},
		{container("cdi-on", "holder", 195, 0), "0 nodes, 0 mounts, 1 limits"},
		{extra, "0 nodes, 0 mounts, 1 limits"},
		{container("high", "holder", 195, cdi.Unlimited), "0 nodes, 0 mounts, 0 limits"},
		{container("low", "holder", 195, 65536), "0 nodes, 0 mounts, 0 limits"},
		{container("stale", "holder", 194, 0), "given /dev/infiniband/uverbs2 (231:194) in place of its own /dev/infiniband/uverbs3 (231:195)"},
		{container("no-spec", "injected", 194, 0), "1 nodes, 0 mounts, 0 limits"},
		{gated, "0 nodes, 1 mounts, 1 limits"},
		{container("joined", "unproven", 195, 0), "0 nodes, 0 mounts, 1 limits"},
		{container("forged", "unproven", 0, 0), "lacks the rest of that claim"},
		{container("late", "late", 0, 0), "fabricwire: no answer"},
	} {
		if got, err := create(t, runtime, c.container); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %s, %v; want %s", c.container.GetId(), got, err, c.want)
		}
	}
	if got := slices.Compact(slices.Sorted(slices.Values(append(first.warned(), second.warned()...)))); !slices.Equal(got, []string{"extra ForeignDevices", "low MemlockNotRaised", "no-spec ForeignDevices"}) {
		t.Errorf("warned of %q", got)
	}
}

func TestItConnectsLateAndAuditsWhatItMissed(t *testing.T) {
	socket, s := filepath.Join(t.TempDir(), "s"), &source{}
	plugin := Start(t.Context(), socket, s)
	if _, seeing := plugin.Running(); seeing || !strings.Contains(fmt.Sprint(plugin.Err()), socket) {
		t.Fatalf("with no runtime, Err is %v", plugin.Err())
	}
	marked, stopped := container("marked", "holder", 195, 0), container("stopped", "holder", 0, 0)
	marked.Annotations, stopped.State = map[string]string{memlockMark: "unlimited"}, api.ContainerState_CONTAINER_STOPPED
	hooked := container("hooked", "holder", 195, 0)
	hooked.Hooks = &api.Hooks{CreateRuntime: []*api.Hook{{Path: hook.Path}}}
	runtime := startRuntime(t, socket, container("fine", "holder", 195, cdi.Unlimited), marked, hooked, stopped, container("other", "sidecar", 0, 0),
		container("renumbered", "holder", 194, cdi.Unlimited), container("missed", "holder", 195, 0))
	testkit.Eventually(t, "the audit", func() bool { return slices.Contains(s.warned(), "missed MemlockNotRaised") })
	if got := s.warned(); !slices.Equal(got, []string{"hooked MemlockNotInExec", "renumbered DeviceChanged", "missed MemlockNotRaised"}) {
		t.Errorf("warned of %q", got)
	}

	runtime.BlockPluginSync().Unblock()
	_, err := runtime.StopContainer(t.Context(), &api.StopContainerRequest{Pod: pod, Container: marked})
	if running, _ := plugin.Running(); errors.Join(err, plugin.Err()) != nil || len(running) != 5 {
		t.Errorf("running: %+v; errors: %v, %v", running, err, plugin.Err())
	}
}

func TestAHolderThatWasNeverMadeGoesWithItsSandbox(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	// The pod has a second sandbox by the time that its first is removed.
	current := container("current", "holder", 195, cdi.Unlimited)
	current.PodSandboxId = "second"
	runtime := startRuntime(t, socket, current)
	plugin := Start(t.Context(), socket, &source{})
	runtime.BlockPluginSync().Unblock()
	_, err := create(t, runtime, container("refused", "holder", 195, 0))
	err = errors.Join(err, runtime.RemovePodSandbox(t.Context(), &api.RemovePodSandboxRequest{Pod: pod}))
	if running, _ := plugin.Running(); err != nil || len(running) != 1 || running[0].ID != "current" {
		t.Errorf("running: %+v; error: %v", running, err)
	}
}

func TestOnlyRecentRuntimesAreTrustedToShowCDINames(t *testing.T) {
	for runtime, want := range map[string]bool{"containerd v2.4.2": true, "containerd 2.10.0+unknown": true, "containerd 2.3.0": true, "containerd 2.2.9": false, "containerd 1.7.32": false, "cri-o 2.9.0": false, "containerd ?": false} {
		name, version, _ := strings.Cut(runtime, " ")
		s := newSession(nil)
		if _, err := s.Configure(t.Context(), "", name, version); err != nil || s.showsCDINames.Load() != want {
			t.Errorf("%s: got %v, %v", runtime, !want, err)
		}
	}
}

func TestAPodRunsFromItsSandboxsStartToItsStop(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	runtime := startRuntime(t, socket)
	plugin := Start(t.Context(), socket, &source{})
	runtime.BlockPluginSync().Unblock()
	expect := func(when, want string) {
		t.Helper()
		if pods, seeing := plugin.Pods(); !seeing || fmt.Sprint(pods) != want {
			t.Errorf("%s: the pods are %v, want %s", when, pods, want)
		}
	}
	expect("with a sandbox that has no process", "[]")
	testkit.Must(t, runtime.RunPodSandbox(t.Context(), &api.RunPodSandboxRequest{Pod: pod}))
	expect("before any container", "[ml/job]")
	testkit.Must(t, runtime.StopPodSandbox(t.Context(), &api.StopPodSandboxRequest{Pod: pod}))
	expect("stopped", "[]")
}
