package rival

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/dirwatch"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/inventory"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const (
	// calmInterval is for what makes no socket, such as a pod that the kubelet has restored.
	calmInterval = 30 * time.Second
	// alertPeriod follows a new socket, which has yet to be listened on and registered.
	alertPeriod = 10 * time.Second
	// conflictInterval is shorter, since pods may be waiting for the devices.
	conflictInterval = time.Second
)

// Guard keeps track of a node's conflicts. Set its fields, call Check once, and
// then Run it.
type Guard struct {
	Self Self
	// Node has the node's files; see [Self.Find].
	Node *nodefs.FS
	// Root is the directory that Node was opened at.
	Root     string
	NodeName string
	Pods     corev1client.PodsGetter
	// Inventory's signal also fires when the conflicts change.
	Inventory *inventory.Inventory
	// Delay is how long a rival must stay away. Its socket is also dead while it
	// is updated, and while the kubelet restarts.
	Delay time.Duration
	// Report is told the findings after each check. It may be nil.
	Report func(...finding.Finding)

	mu        sync.Mutex
	conflicts Conflicts

	// The rest belongs to Check.
	lastSeen map[string]time.Time
	answered bool
	// verdicts spare the API server a question for each holder at each check.
	verdicts map[string]verdict
}

// verdict is what the API server last said of a holder that the kubelet lists.
type verdict struct {
	finished bool
	at       time.Time
}

// Conflicts returns the result of the last check.
func (g *Guard) Conflicts() Conflicts {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.conflicts
}

// Admit returns why one of the devices must not be handed out now. It tries the
// sockets again, so a rival that has only just started counts.
func (g *Guard) Admit(devices ...device.Device) error {
	now := g.Conflicts()
	started, _ := g.Self.Find(g.Node)
	now.Rivals = append(started, now.Rivals...)
	for _, d := range devices {
		if reason := now.Reason(d); reason != "" {
			return fmt.Errorf("device %s is withheld, because %s", d.Name, reason)
		}
	}
	return nil
}

// Run checks until ctx ends.
func (g *Guard) Run(ctx context.Context) error {
	var (
		socketChanged wake.Signal
		alertUntil    = time.Now().Add(alertPeriod)
		calm          = calmInterval
	)
	err := dirwatch.Start(ctx, append([]string{g.Self.KubeletDir}, g.Self.socketDirs()...), func(event dirwatch.Event) {
		// The kubelet keeps its checkpoints there too.
		if name := path.Base(event.Path); event.Path == "" || !strings.HasPrefix(name, ".") && !strings.Contains(name, "checkpoint") && !strings.HasSuffix(name, "_state") {
			socketChanged.Fire()
		}
	})
	if err != nil {
		calm = alertPeriod / 2
	}
	for changed, appeared := g.Inventory.Changed.Wait(), socketChanged.Wait(); ; {
		interval := conflictInterval
		if time.Now().After(alertUntil) && len(g.Conflicts().Findings(g.Inventory.Current().Host)) == 0 {
			interval = calm
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-appeared:
			alertUntil = time.Now().Add(alertPeriod)
		case <-time.After(interval):
		}
		changed, appeared = g.Inventory.Changed.Wait(), socketChanged.Wait()
		g.Check(ctx)
	}
}

// Check looks at the node once.
func (g *Guard) Check(ctx context.Context) {
	before, host := g.Conflicts(), g.Inventory.Current().Host
	var now Conflicts
	var err error
	if now.Rivals, err = g.Self.Find(g.Node); err != nil {
		now.Unknown = fmt.Sprintf("another allocator cannot be ruled out: %v", access.Explain(err))
	}
	asked, err := g.Self.Ask(ctx, g.Node, host)
	switch {
	case ctx.Err() != nil:
		return
	case err == nil:
		g.answered = true
		asked.Holders = g.holding(ctx, before.Holders, asked.Holders)
	case g.answered:
		// Nothing is allocated while the kubelet is away, and nothing is known to be freed.
		asked.Holders = before.Holders
	case !errors.Is(err, fs.ErrNotExist):
		// A kubelet leaves its socket behind, so none has run where there is none.
		now.Unknown = fmt.Sprintf("the kubelet has not said which devices are in use: %v", access.Explain(err))
	}
	now = now.Add(asked)
	now.Rivals = g.lingering(before.Rivals, now.Rivals)

	if g.Report != nil {
		g.Report(now.Findings(host)...)
	}
	if reflect.DeepEqual(before, now) {
		return
	}
	g.mu.Lock()
	g.conflicts = now
	g.mu.Unlock()
	klog.FromContext(ctx).Info("Other allocators changed", "running", now.Rivals, "holders", now.Holders, "unknown", now.Unknown)
	g.Inventory.Changed.Fire()
}

// lingering adds the rivals that have been gone for less than the delay.
func (g *Guard) lingering(before, live []Rival) []Rival {
	if g.lastSeen == nil {
		g.lastSeen = map[string]time.Time{}
	}
	for _, r := range live {
		g.lastSeen[r.Name] = time.Now()
	}
	for _, r := range before {
		if time.Since(g.lastSeen[r.Name]) < g.Delay && !slices.ContainsFunc(live, func(l Rival) bool { return l.Name == r.Name }) {
			live = append(live, r)
		}
	}
	return live
}

// holding corrects the kubelet's list, which errs both ways. A kubelet that has
// just restarted lists no pods. And one that cannot unprepare a claim, because
// its driver has been uninstalled, lists the pod for ever.
func (g *Guard) holding(ctx context.Context, before, listed []Holder) []Holder {
	var holders []Holder
	verdicts := map[string]verdict{}
	for _, h := range listed {
		key := h.Namespace + "/" + h.Pod + "/" + h.Driver
		v := g.verdicts[key]
		if h.Driver != "" && time.Since(v.at) >= g.Delay {
			v = verdict{g.finished(ctx, h), time.Now()}
		}
		if verdicts[key] = v; !v.finished {
			holders = append(holders, h)
		}
	}
	g.verdicts = verdicts
	for _, h := range before {
		if !slices.ContainsFunc(listed, func(l Holder) bool { return l.Namespace == h.Namespace && l.Pod == h.Pod }) && !g.finished(ctx, h) {
			holders = append(holders, h)
		}
	}
	slices.SortFunc(holders, compareHolders)
	return holders
}

// finished reports whether the API server says that the pod is done with its devices.
func (g *Guard) finished(ctx context.Context, h Holder) bool {
	ctx, cancel := context.WithTimeout(ctx, kubeletTimeout)
	defer cancel()
	pod, err := g.Pods.Pods(h.Namespace).Get(ctx, h.Pod, metav1.GetOptions{})
	if err != nil {
		return apierrors.IsNotFound(err)
	}
	if pod.Spec.NodeName != g.NodeName || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return true
	}
	running := slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses),
		func(c corev1.ContainerStatus) bool { return c.State.Running != nil })
	// After a reboot, a pod waits for whichever driver has the name to prepare its claim again.
	waitsForUs := g.Self.API == DRA && h.Driver == g.Self.Driver
	return !running && (pod.DeletionTimestamp != nil || waitsForUs)
}
