package soak_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	bundleDir    = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
	criStatusDir = "/var/lib/containerd/io.containerd.grpc.v1.cri/containers"
	// lookInterval is far below the life of the shortest container.
	lookInterval = 40 * time.Millisecond
)

// span is a stretch of time. A zero end means that it still lasts.
type span struct{ from, until time.Time }

func (s span) overlaps(other span) bool {
	return (s.until.IsZero() || !other.from.After(s.until)) && (other.until.IsZero() || !s.from.After(other.until))
}

// container is one run of a container, as the runtime really made it.
type container struct {
	id, namespace, pod, podUID, name string
	pid                              int
	// nodes are sorted, each as nodeName gives it.
	nodes []string
	// memlock is the soft limit of its process, and memlocks are those in its spec, which only NRI puts there.
	memlock  uint64
	memlocks []uint64
	// creating brackets the runtime's CreateContainer, in which CDI and NRI act.
	creating span
	// alive is from the first to the last time that its process was seen.
	alive span
	ended bool
}

func (c container) String() string { return fmt.Sprintf("container %s/%s (%.8s)", c.pod, c.name, c.id) }

func nodeName(path string, major, minor uint32) string {
	return fmt.Sprintf("%s=%d:%d", filepath.Base(path), major, minor)
}

// census records every container that starts on the node. It reads the runtime's files and asks the kernel,
// so it owes nothing to the driver, and works while the kubelet, containerd or the API server is down.
type census struct {
	mu         sync.Mutex
	containers []container

	known map[string]bool
	// pidfds are by index in containers.
	pidfds map[int]int
}

func startCensus(t *testing.T) *census {
	c := &census{known: map[string]bool{}, pidfds: map[int]int{}}
	background(t, func(ctx context.Context) {
		for ok := true; ok; ok = sleep(ctx, lookInterval) {
			c.look()
		}
	})
	return c
}

func (c *census) look() {
	c.mu.Lock()
	defer c.mu.Unlock()
	bundles, _ := os.ReadDir(bundleDir)
	for _, bundle := range bundles {
		if !c.known[bundle.Name()] {
			// A bundle that is not complete yet gets another look.
			c.known[bundle.Name()] = c.add(bundle.Name()) == nil
		}
	}
	// Whatever is still there after this moment was there at it.
	now := time.Now()
	for i, pidfd := range c.pidfds {
		seen := &c.containers[i]
		if seen.alive.from.IsZero() {
			seen.alive = span{now, now}
		}
		if exited, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0); err == nil && exited > 0 {
			seen.ended = true
			_ = unix.Close(pidfd)
			delete(c.pidfds, i)
		} else if err == nil {
			seen.alive.until = now
		}
	}
}

func (c *census) add(id string) error {
	text, err := os.ReadFile(filepath.Join(bundleDir, id, "init.pid"))
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return err
	}
	if name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); err != nil || strings.HasPrefix(string(name), "runc") {
		return errors.New("it has not started")
	}
	found, err := readContainer(id)
	if err != nil || found.name == "" { // A sandbox has no name.
		return err
	}
	if found.memlock, err = memlockOf(pid); err != nil {
		return err
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	found.pid, c.pidfds[len(c.containers)] = pid, pidfd
	c.containers = append(c.containers, found)
	return nil
}

// memlockOf reads /proc, since prlimit on another user's process takes CAP_SYS_RESOURCE.
func memlockOf(pid int) (soft uint64, err error) {
	limits, err := os.ReadFile(fmt.Sprintf("/proc/%d/limits", pid))
	if err == nil {
		_, row, _ := strings.Cut(string(limits), "Max locked memory")
		_, err = fmt.Sscan(row, &soft)
	}
	return soft, err
}

func readContainer(id string) (container, error) {
	var spec struct {
		Annotations map[string]string
		Mounts      []struct{ Source, Destination string }
		Process     struct {
			Rlimits []struct {
				Type string
				Soft uint64
			}
		}
		Linux struct {
			Devices []struct {
				Path         string
				Major, Minor uint32
			}
		}
	}
	if err := readJSON(filepath.Join(bundleDir, id, "config.json"), &spec); err != nil {
		return container{}, err
	}
	c := container{
		id: id, namespace: spec.Annotations["io.kubernetes.cri.sandbox-namespace"],
		pod: spec.Annotations["io.kubernetes.cri.sandbox-name"], name: spec.Annotations["io.kubernetes.cri.container-name"],
	}
	c.podUID = spec.Annotations["io.kubernetes.cri.sandbox-uid"]
	if c.name == "" {
		return c, nil
	}
	for _, d := range spec.Linux.Devices {
		c.nodes = append(c.nodes, nodeName(d.Path, d.Major, d.Minor))
	}
	slices.Sort(c.nodes)
	for _, limit := range spec.Process.Rlimits {
		if limit.Type == "RLIMIT_MEMLOCK" {
			c.memlocks = append(c.memlocks, limit.Soft)
		}
	}
	// The kubelet makes this file just before its call, and containerd stamps the status after NRI has answered.
	for _, mount := range spec.Mounts {
		if mount.Destination == "/dev/termination-log" {
			info, err := os.Stat(mount.Source)
			if err != nil {
				return c, err
			}
			c.creating.from = info.ModTime()
		}
	}
	var status struct{ CreatedAt int64 }
	err := readJSON(filepath.Join(criStatusDir, id, "status"), &status)
	c.creating.until = time.Unix(0, status.CreatedAt)
	return c, err
}

func readJSON[T any](path string, into *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// where returns the containers that match, in the order in which they were found.
func (c *census) where(match func(container) bool) (found []container) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, seen := range c.containers {
		if match(seen) {
			found = append(found, seen)
		}
	}
	return found
}

// running returns the live containers of a pod, or of all pods in the namespace.
func (c *census) running(namespace, pod string) []container {
	return c.where(func(seen container) bool {
		return !seen.ended && seen.namespace == namespace && (pod == "" || seen.pod == pod)
	})
}
