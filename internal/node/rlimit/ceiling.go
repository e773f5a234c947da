// Package rlimit keeps the memlock limit of containers within what the runtime may set.
package rlimit

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node/events"
	"github.com/fabricwire/fabricwire/nri"
)

// Ceiling copes with a runtime that lacks CAP_SYS_RESOURCE, as rootless and
// nested ones do. Such a runtime fails every container whose limit is above its
// own, and nothing shows this beforehand. So the first holder is watched.
type Ceiling struct {
	client kubernetes.Interface
	events *events.Recorder
	// inherited is the runtime's hard limit, which this process has too.
	inherited uint64
	// probed is true while a holder is being watched. It stays true once that has
	// started or been refused, so that no later one is watched.
	probed atomic.Bool
	// capped is true once the runtime has refused a limit.
	capped atomic.Bool
}

// NewCeiling returns a ceiling that has seen no container yet.
func NewCeiling(client kubernetes.Interface, events *events.Recorder) *Ceiling {
	own := unix.Rlimit{Max: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &own)
	return &Ceiling{client: client, events: events, inherited: own.Max}
}

// Limit returns the most that c can have of what it wants.
func (m *Ceiling) Limit(c nri.Container, want uint64) uint64 {
	if want <= m.inherited || !m.capped.Load() {
		return want
	}
	m.warn(c, want)
	return m.inherited
}

func (m *Ceiling) warn(c nri.Container, want uint64) {
	m.events.WarnContainer(c, "MemlockLimited", fmt.Sprintf(
		"the container runtime may not raise memlock above its own hard limit of %s, so containers get that instead of %s; set LimitMEMLOCK=infinity for the runtime's service",
		grant.Memlock(m.inherited), grant.Memlock(want)))
}

// Verify learns in the background whether a container starts with that limit.
func (m *Ceiling) Verify(ctx context.Context, c nri.Container, limit uint64) {
	if limit <= m.inherited || !m.probed.CompareAndSwap(false, true) {
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
		defer cancel()
		for wake.Sleep(ctx, time.Second) {
			pod, err := m.client.CoreV1().Pods(c.Namespace).Get(ctx, c.PodName, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				break
			}
			if err != nil {
				continue
			}
			started, refused := startOf(pod, c)
			if refused {
				m.capped.Store(true)
				m.warn(c, limit)
			}
			if started || refused {
				return
			}
		}
		m.probed.Store(false)
	}()
}

// refusal is what runc and crun say. Runtimes also quote commands and paths that
// a pod's author chose, always with a quote or slash, so none may come before it.
// CRI-O passes on runc's whole log line.
var refusal = regexp.MustCompile(`(?i)^(container create failed: time="[^"]*" level=error msg=")?` +
	"[a-z :]*(error setting rlimit type 8|setrlimit `RLIMIT_MEMLOCK`): operation not permitted")

// startOf reads from a pod's status whether c has run, or failed on its limit.
func startOf(pod *corev1.Pod, c nri.Container) (started, refused bool) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name != c.Name {
			continue
		}
		started = status.State.Running != nil && strings.HasSuffix(status.ContainerID, c.ID)
		// CRI-O fails at creation, and containerd at the start.
		refused = status.State.Waiting != nil && status.State.Waiting.Reason == "CreateContainerError" && refusal.MatchString(status.State.Waiting.Message)
		for _, end := range []*corev1.ContainerStateTerminated{status.State.Terminated, status.LastTerminationState.Terminated} {
			// With any other reason, the message is the container's own to write.
			if end != nil && strings.HasSuffix(end.ContainerID, c.ID) {
				started = end.Reason != "StartError"
				refused = !started && refusal.MatchString(end.Message)
			}
		}
	}
	return started, refused
}
