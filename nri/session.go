package nri

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node/metrics"
)

// hookTimeout leaves room within the runtime's 2 s, after which it would drop
// the plugin and start the container as it is.
const hookTimeout = 1500 * time.Millisecond

// session handles the runtime's calls over one connection.
type session struct {
	source Source
	// An empty list of CDI names or limits means that there are none only if the runtime shows them.
	showsCDINames, showsLimits atomic.Bool
	// synchronized delivers, once, the containers that ran before this session.
	synchronized chan []existing

	mu      sync.Mutex
	running map[string]Container
	// pods are those whose sandbox runs, by its id.
	pods map[string]types.NamespacedName
}

type existing struct {
	Container
	spec *api.Container
}

func newSession(source Source) *session {
	return &session{source: source, synchronized: make(chan []existing, 1), running: map[string]Container{}, pods: map[string]types.NamespacedName{}}
}

// Configure learns what the runtime shows. containerd shows CDI names and limits from 2.3.
// CRI-O shows limits from 1.36, and no CDI names up to 1.37.
func (s *session) Configure(_ context.Context, _, runtime, runtimeVersion string) (api.EventMask, error) {
	v, err := version.ParseGeneric(runtimeVersion)
	atLeast := func(name string, major, minor uint) bool {
		return err == nil && strings.Contains(runtime, name) && v.AtLeast(version.MajorMinor(major, minor))
	}
	s.showsCDINames.Store(atLeast("containerd", 2, 3))
	s.showsLimits.Store(atLeast("containerd", 2, 3) || atLeast("cri-o", 1, 36))
	return 0, nil
}

// Synchronize returns at once, since the runtime creates no container meanwhile.
func (s *session) Synchronize(_ context.Context, pods []*api.PodSandbox, containers []*api.Container) ([]*api.ContainerUpdate, error) {
	sandboxes := map[string]*api.PodSandbox{}
	for _, pod := range pods {
		sandboxes[pod.GetId()] = pod
		if pod.GetPid() != 0 {
			s.rememberPod(pod)
		}
	}
	var found []existing
	for _, c := range containers {
		if c.GetState() != api.ContainerState_CONTAINER_STOPPED {
			described := describe(sandboxes[c.GetPodSandboxId()], c, s.showsCDINames.Load())
			s.remember(described)
			// A sandbox of CRI-O's may have no process of its own.
			s.rememberPod(sandboxes[c.GetPodSandboxId()])
			found = append(found, existing{described, c})
		}
	}
	select {
	case s.synchronized <- found:
	default:
	}
	return nil, nil
}

// CreateContainer gives a holder what it lacks.
func (s *session) CreateContainer(ctx context.Context, pod *api.PodSandbox, spec *api.Container) (_ *api.ContainerAdjustment, _ []*api.ContainerUpdate, err error) {
	defer func(start time.Time) { metrics.NRI.Observe(start, err) }(time.Now())
	ctx, cancel := context.WithTimeout(ctx, hookTimeout)
	defer cancel()
	c := describe(pod, spec, s.showsCDINames.Load())
	due, err := s.source.Due(ctx, c)
	if err != nil {
		// Not wrapped: the runtime takes a deadline for a dead plugin, and carries on without it.
		return nil, nil, errors.New("fabricwire: " + err.Error())
	}
	if len(due.Nodes) == 0 {
		return nil, nil, nil
	}
	short := compare(spec, due.Edits)
	if short.stale() && !due.ViaNRI {
		return nil, nil, fmt.Errorf("fabricwire: container %s was given %s in place of its own %s; if the devices were just renumbered the kubelet's retry succeeds, "+
			"otherwise stop whatever else injects those nodes", c.Name, listNodes(short.foreign), listNodes(short.nodes))
	}
	if due.Unproven && len(short.nodes)+len(short.mounts) > 0 {
		return nil, nil, fmt.Errorf("fabricwire: container %s mounts a claim's metadata, but lacks the rest of that claim; "+
			"if its devices have just changed the kubelet's retry succeeds, otherwise remove the hostPath", c.Name)
	}
	if len(short.foreign) > 0 {
		s.source.Warn(c, ForeignDevices, fmt.Sprintf("container %s also has %s, which it was not granted and others may hold; "+
			"it is privileged, or another plugin injects them", c.Name, listNodes(short.foreign)))
	}
	adjust := short.adjustment()
	s.judgeMemlock(c, spec, due, false).adjust(adjust)
	c.Holdings = due.Holdings
	s.remember(c)
	return adjust, nil, nil
}

// judgeMemlock warns of a limit that is too low and that this plugin cannot mend.
func (s *session) judgeMemlock(c Container, spec *api.Container, due Due, missed bool) memlock {
	limit := memlockOf(spec, due, s.source.Baseline(), s.showsLimits.Load())
	if reason, message := limit.warning(c.Name, missed); reason != "" {
		s.source.Warn(c, reason, message)
	}
	return limit
}

// RunPodSandbox notes a pod that may still be pulling its images.
func (s *session) RunPodSandbox(_ context.Context, pod *api.PodSandbox) error {
	s.rememberPod(pod)
	return nil
}

// StopContainer is also called for a container that ends by itself.
func (s *session) StopContainer(ctx context.Context, pod *api.PodSandbox, c *api.Container) ([]*api.ContainerUpdate, error) {
	return nil, s.RemoveContainer(ctx, pod, c)
}

// RemoveContainer covers a container that never started.
func (s *session) RemoveContainer(_ context.Context, _ *api.PodSandbox, c *api.Container) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.running, c.GetId())
	return nil
}

// StopPodSandbox covers a container that a later plugin or a validator refused.
// CRI-O tells nobody that such a container was never made.
func (s *session) StopPodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	return s.RemovePodSandbox(ctx, pod)
}

// RemovePodSandbox covers a sandbox that had stopped by itself.
func (s *session) RemovePodSandbox(_ context.Context, pod *api.PodSandbox) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.running, func(_ string, c Container) bool { return c.sandbox == pod.GetId() })
	delete(s.pods, pod.GetId())
	return nil
}

func (s *session) rememberPod(pod *api.PodSandbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pods[pod.GetId()] = types.NamespacedName{Namespace: pod.GetNamespace(), Name: pod.GetName()}
}

func (s *session) remember(c Container) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running[c.ID] = c
}

// identify notes what a container from before this session holds, unless it has stopped since.
func (s *session) identify(id string, holdings []grant.Holding) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c, runs := s.running[id]; runs {
		c.Holdings = holdings
		s.running[id] = c
	}
}

// audit warns of what happened to a holder while no plugin was connected. A
// running container cannot be mended.
func (s *session) audit(ctx context.Context, c existing) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	due, err := s.source.Due(ctx, c.Container)
	s.identify(c.ID, due.Holdings)
	if err != nil && ctx.Err() == nil {
		s.source.Warn(c.Container, DeviceChanged, fmt.Sprintf("container %s is running, but %v", c.Name, err))
	}
	if len(due.Nodes) == 0 {
		return
	}
	short := compare(c.spec, due.Edits)
	if len(short.nodes) > 0 {
		message := fmt.Sprintf("container %s is running without %s", c.Name, listNodes(short.nodes))
		if short.stale() {
			message += " and has " + listNodes(short.foreign) + " instead"
		}
		s.source.Warn(c.Container, DeviceChanged, message+"; restart the pod")
	}
	s.judgeMemlock(c.Container, c.spec, due, true)
}
