package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// nriRuntime is containerd's side of NRI, from the library that containerd uses, with a single plugin.
// Through containerd itself, the plugin's part would be lost in the rest of a container's creation.
type nriRuntime struct {
	*adaptation.Adaptation
	socket  string
	plugins pluginCount
}

// pluginCount learns from the library's metrics when a plugin starts to get calls.
type pluginCount struct {
	n atomic.Int64
}

func (c *pluginCount) UpdatePluginCount(n int)                                                 { c.n.Store(int64(n)) }
func (*pluginCount) RecordPluginInvocation(_, _ string, _ error)                               {}
func (*pluginCount) RecordPluginLatency(_, _ string, _ time.Duration)                          {}
func (*pluginCount) RecordPluginAdjustments(_, _ string, _ *api.ContainerAdjustment, _, _ int) {}

func newNRIRuntime(t *testing.T) *nriRuntime {
	dir := t.TempDir()
	r := &nriRuntime{socket: filepath.Join(dir, filepath.Base(lab.NRISocket))}
	synchronize := func(ctx context.Context, plugin adaptation.SyncCB) error {
		_, err := plugin(ctx, nil, nil)
		return err
	}
	update := func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) { return nil, nil }
	r.Adaptation = get(adaptation.New("containerd", "v2.4.2", synchronize, update, adaptation.WithSocketPath(r.socket), adaptation.WithMetrics(&r.plugins)))(t)
	testkit.Must(t, r.Start())
	t.Cleanup(r.Stop)
	return r
}

func (r *nriRuntime) connected() error {
	if n := r.plugins.n.Load(); n != 1 {
		return fmt.Errorf("%d plugins are connected", n)
	}
	return nil
}

// container times the creation of a container that has no claim, and that together with its stop and removal.
func (r *nriRuntime) container(t *testing.T, serial int) (create, life time.Duration) {
	pod, container := plainContainer(serial)
	start := time.Now()
	get(r.CreateContainer(t.Context(), &api.CreateContainerRequest{Pod: pod, Container: container}))(t)
	create = time.Since(start)
	get(r.StopContainer(t.Context(), &api.StopContainerRequest{Pod: pod, Container: container}))(t)
	testkit.Must(t, r.RemoveContainer(t.Context(), &api.RemoveContainerRequest{Pod: pod, Container: container}))
	return create, time.Since(start)
}

func plainContainer(serial int) (*api.PodSandbox, *api.Container) {
	pod := &api.PodSandbox{
		Id: fmt.Sprintf("%064x", 2*serial), Uid: fmt.Sprintf("00000000-0000-0000-0000-%012x", serial), Namespace: "default", Name: "web",
		Labels: map[string]string{"app": "web"},
		Linux:  &api.LinuxPodSandbox{Namespaces: []*api.LinuxNamespace{{Type: "network", Path: "/var/run/netns/web"}}},
	}
	container := &api.Container{
		Id: fmt.Sprintf("%064x", 2*serial+1), PodSandboxId: pod.GetId(), Name: "main",
		Args: []string{"/server"}, Env: []string{"PATH=/usr/bin:/bin", "HOSTNAME=web"},
		Linux: &api.LinuxContainer{Namespaces: pod.GetLinux().GetNamespaces()},
	}
	for _, path := range []string{"/proc", "/dev", "/dev/pts", "/dev/mqueue", "/dev/shm", "/sys", "/sys/fs/cgroup", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"} {
		container.Mounts = append(container.Mounts, &api.Mount{Destination: path, Source: path, Type: "bind", Options: []string{"rbind", "rprivate", "rw"}})
	}
	return pod, container
}

func (b *bench) nri(t *testing.T) {
	logrus.SetLevel(logrus.WarnLevel)
	adaptation.SetPluginRegistrationTimeout(b.Options.Timeout)
	adaptation.SetPluginRequestTimeout(b.Options.Timeout)
	runtimes := map[*driver]*nriRuntime{b.own: newNRIRuntime(t), b.floor: newNRIRuntime(t)}
	drivers, requests := []*driver{b.own, b.floor}, b.countRequests(t)
	with := map[*driver]launch{b.own: {flags: []string{"--nri-socket=" + runtimes[b.own].socket}, env: requests.env}}
	spawn(t, &driver{name: "the empty plugin", command: []string{b.program("emptynri"), "--nri-socket=" + runtimes[b.floor].socket}}, launch{})
	note := "The floor is an empty plugin, which hears only of creation."
	if b.peer == nil {
		b.start(t, with, b.own)
	} else {
		runtimes[b.peer] = newNRIRuntime(t)
		with[b.peer] = launch{env: []string{"NRI_DIR=" + filepath.Dir(runtimes[b.peer].socket)}}
		b.start(t, with, b.own, b.peer)
		if settle(time.Second); runtimes[b.peer].connected() == nil {
			drivers = append(drivers, b.peer)
		} else {
			note += " The peer did not connect to NRI."
		}
	}
	for _, d := range drivers {
		b.WaitFor(t, "the NRI plugin of "+d.name, runtimes[d].connected)
	}
	requests.reset(t, b.own)
	touched := watchAccess(t, lab.HardwareRoot, lab.CDIDir, filepath.Join(b.Options.KubeletDir, "plugins", b.own.name))

	creations, lives := figures{}, figures{}
	var accesses series
	calls := size(500, 2)
	for round := range rounds(7) {
		created, lived := figures{}, figures{}
		touched()
		for call := range calls {
			for _, d := range rotated(drivers, call) {
				create, life := runtimes[d].container(t, round*calls+call)
				created.add(d, 1000*milliseconds(create))
				lived.add(d, 1000*milliseconds(life))
			}
		}
		accesses = append(accesses, float64(touched()+requests.reads.Swap(0)+requests.writes.Swap(0)))
		for _, d := range drivers {
			// The library carries on without a plugin that has failed, and is then very fast.
			testkit.Must(t, runtimes[d].connected())
			creations.add(d, created[d].quantile(0.5))
			lives.add(d, lived[d].quantile(0.5))
		}
	}
	const name = "NRI, container with no claim, "
	b.report(row{name: name + "creation", unit: "µs", note: note}, creations, 1.1, 0)
	b.report(row{name: name + "with stop and removal", unit: "µs", note: note}, lives, 0, 0)
	b.table.add(row{
		name: name + "file and API accesses", own: series{slices.Min(accesses)}, most: new(0.0),
		note: "API requests, and opens, reads and writes of the hardware, the specs and fabricwire's state, in the round with the fewest: a timer shows in some rounds, the hook in all.",
	})
}

// watchAccess returns a function that counts the uses of files below the roots since its last call.
// The kernel merges repeats, and does not report stat.
func watchAccess(t *testing.T, roots ...string) func() int64 {
	fd := get(unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK))(t)
	t.Cleanup(func() { _ = unix.Close(fd) })
	for _, root := range roots {
		testkit.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				_, err = unix.InotifyAddWatch(fd, path, unix.IN_OPEN|unix.IN_ACCESS|unix.IN_MODIFY)
			}
			return err
		}))
	}
	return func() (events int64) {
		for buffer := make([]byte, 1<<16); ; {
			n, err := unix.Read(fd, buffer)
			if errors.Is(err, unix.EAGAIN) {
				return events
			}
			testkit.Must(t, err)
			for rest := buffer[:n]; len(rest) > 0; events++ {
				rest = rest[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(rest[unix.SizeofInotifyEvent-4:]):]
			}
		}
	}
}
