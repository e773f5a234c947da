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

	"k8s.io/apimachinery/pkg/types"
	resourceclient "k8s.io/client-go/kubernetes/typed/resource/v1"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/access"
	"github.com/fabricwire/fabricwire/internal/host/dirwatch"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
)

const (
	// calmInterval is for what makes no socket, such as a pod that the kubelet has restored.
	calmInterval = 30 * time.Second
	// alertPeriod follows another program's new socket, which has yet to be listened on and registered.
	alertPeriod = 10 * time.Second
	// conflictInterval is shorter, since pods may be waiting for the devices.
	conflictInterval = time.Second
)

// Watcher keeps track of a node's conflicts. Set its fields, call Check once, and
// then Run it.
type Watcher struct {
	Self Self
	// Node has the node's files; see [Self.Find].
	Node *nodefs.FS
	// Listing has the same files, and lists a directory without a walk. Every prepare lists two.
	Listing  fs.FS
	NodeName string
	Claims   resourceclient.ResourceClaimsGetter
	// Sandboxes returns the pods whose sandbox runs, or false if the runtime does not show them.
	Sandboxes func() ([]types.NamespacedName, bool)
	// Host returns the node's hardware, and a channel that is closed when that may have changed.
	Host func() (device.Snapshot, <-chan struct{})
	// Delay is how long a rival must stay away. Its socket is also dead while it
	// is updated, and while the kubelet restarts.
	Delay time.Duration
	// Changed is told the conflicts whenever they differ from the last.
	Changed func(Conflicts)

	mu        sync.Mutex
	conflicts Conflicts
	adopted   sync.Map

	// The rest belongs to Check.
	lastSeen map[string]time.Time
	answered bool
	// learnt are the rivals that are known by their cards. They outlast a restart of the rival or the kubelet.
	learnt []Rival
	// settled is since when the kubelet has listed pods from the API server without a break. It is zero while it lists none.
	settled time.Time
	// verdicts are of the pods that the kubelet lists with claims.
	verdicts map[[5]string]verdict
}

// Conflicts returns the result of the last check.
func (w *Watcher) Conflicts() Conflicts {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.conflicts
}

// Admit returns why one of the devices must not be handed out now. It tries the
// sockets again, so a rival that has only just started counts.
func (w *Watcher) Admit(devices ...device.Device) error {
	now := w.Conflicts()
	started, _ := w.Self.find(w.Listing, w.Node)
	now.Rivals = append(started, now.Rivals...)
	for _, d := range devices {
		if reason := now.Reason(d); reason != "" {
			return fmt.Errorf("device %s is withheld, because %s", d.Name, reason)
		}
	}
	return nil
}

// Run checks until ctx ends.
func (w *Watcher) Run(ctx context.Context) error {
	var (
		socketChanged, allocated wake.Signal
		calm                     = calmInterval
	)
	err := dirwatch.Start(ctx, w.watchedDirs(), func(event dirwatch.Event) {
		// The kubelet keeps its checkpoints there too.
		name := path.Base(event.Path)
		checkpoint := strings.HasPrefix(name, ".") || strings.Contains(name, "checkpoint") || strings.HasSuffix(name, "_state")
		if event.Path == "" || !checkpoint && w.Self.serves(name) == "" {
			socketChanged.Fire()
		} else if name == kubelet.Checkpoint {
			allocated.Fire()
		}
	})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot watch for other allocators' sockets; polling instead")
		calm = alertPeriod / 2
	}
	host, changed := w.Host()
	appeared, recorded := socketChanged.Wait(), allocated.Wait()
	for alertUntil := w.lastForeignSocket().Add(alertPeriod); ; {
		interval := conflictInterval
		if time.Now().After(alertUntil) && len(w.Conflicts().Findings(host)) == 0 {
			interval = calm
		}
		for due, news := time.After(interval), false; !news; {
			news = true
			select {
			case <-ctx.Done():
				return nil
			case <-changed:
				// A pool's first and last holder close that channel too.
				before := host
				host, changed = w.Host()
				news = !reflect.DeepEqual(before, host)
			case <-recorded:
				// One check covers a burst of allocations, and leaves the kubelet alone during it.
				wake.Sleep(ctx, conflictInterval)
			case <-appeared:
				alertUntil = time.Now().Add(alertPeriod)
			case <-due:
			}
		}
		appeared, recorded = socketChanged.Wait(), allocated.Wait()
		host, changed = w.Host()
		w.Check(ctx)
	}
}

// watchedDirs has the kubelet's own directory only if a socket directory has yet to appear there.
// The kubelet writes into it several times for each pod.
func (w *Watcher) watchedDirs() []string {
	dirs := w.Self.socketDirs()
	if slices.ContainsFunc(dirs, func(dir string) bool {
		_, err := fs.Stat(w.Listing, nodefs.Name(dir))
		return err != nil
	}) {
		return append([]string{w.Self.KubeletDir}, dirs...)
	}
	return dirs
}

// lastForeignSocket returns when the newest socket of another program was made, or the zero time.
func (w *Watcher) lastForeignSocket() (last time.Time) {
	for _, dir := range w.Self.socketDirs() {
		entries, _ := fs.ReadDir(w.Listing, nodefs.Name(dir))
		for _, entry := range entries {
			info, err := entry.Info()
			if err == nil && entry.Type() == fs.ModeSocket && w.Self.serves(entry.Name()) == "" && info.ModTime().After(last) {
				last = info.ModTime()
			}
		}
	}
	// The clock may have been set back since.
	if now := time.Now(); last.After(now) {
		return now
	}
	return last
}

// Check looks at the node once.
func (w *Watcher) Check(ctx context.Context) {
	before := w.Conflicts()
	host, _ := w.Host()
	var now Conflicts
	var err error
	if now.Rivals, err = w.Self.find(w.Listing, w.Node); err != nil {
		now.Unknown = fmt.Sprintf("another allocator cannot be ruled out: %v", access.Explain(err))
	}
	account, err := kubelet.Ask(ctx, w.Node, w.Self.KubeletDir)
	w.noteSettled(account)
	var asked Conflicts
	switch {
	case ctx.Err() != nil:
		return
	case err == nil:
		w.answered = true
		self := w.Self
		self.adopted = &w.adopted
		asked = self.read(account, w.Node, host, w.learnt)
		w.learn(asked.Rivals)
		asked.Holders = w.holding(ctx, account, before.Holders, asked.Holders)
	case w.answered:
		// Nothing is allocated while the kubelet is away, and nothing is known to be freed.
		asked.Holders = before.Holders
	case !errors.Is(err, fs.ErrNotExist):
		// A kubelet leaves its socket behind, so none has run where there is none.
		now.Unknown = fmt.Sprintf("the kubelet has not said which devices are in use: %v", access.Explain(err))
	}
	now = now.Add(asked)
	now.Rivals = w.lingering(before.Rivals, now.Rivals)

	if reflect.DeepEqual(before, now) {
		return
	}
	w.mu.Lock()
	w.conflicts = now
	w.mu.Unlock()
	klog.FromContext(ctx).Info("Other allocators changed", "running", now.Rivals, "holders", now.Holders, "unknown", now.Unknown, "unread", now.Unread)
	w.Changed(now)
}

func (w *Watcher) learn(rivals []Rival) {
	for _, r := range rivals {
		if len(r.Devices) > 0 {
			w.learnt = append(slices.DeleteFunc(w.learnt, func(known Rival) bool { return known.Name == r.Name }), r)
		}
	}
}

// lingering adds the rivals that have been gone for less than the delay.
func (w *Watcher) lingering(before, live []Rival) []Rival {
	if w.lastSeen == nil {
		w.lastSeen = map[string]time.Time{}
	}
	for _, r := range live {
		w.lastSeen[r.Name] = time.Now()
	}
	for _, r := range before {
		if time.Since(w.lastSeen[r.Name]) < w.Delay && !slices.ContainsFunc(live, func(l Rival) bool { return l.Name == r.Name }) {
			// It is registered no more, so nothing is lost if this project's plugin hangs up.
			if r.Socket != "" {
				r.Resource = ""
			}
			live = append(live, r)
		}
	}
	return live
}
