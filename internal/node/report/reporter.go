package report

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const (
	// pause follows every round of writes, so that a flapping fault costs little.
	pause = 2 * time.Second
	// retry is the wait after a failed write.
	retry = 15 * time.Second
	// writeTimeout keeps a dead connection from holding up later reports.
	writeTimeout = 30 * time.Second
)

// Reporter keeps a node's Events equal to its faults.
type Reporter struct {
	events corev1client.EventInterface
	node   string
	wake   chan struct{}

	mu      sync.Mutex
	sources map[string][]finding.Finding

	// written is by finding code, and belongs to Run.
	written map[string]written
}

type written struct {
	finding.Finding
	first, due time.Time
	count      int32
}

// New returns a reporter for the node. It needs to create and patch Events in
// the Namespace.
func New(client corev1client.EventsGetter, node string) *Reporter {
	return &Reporter{
		events:  client.Events(Namespace),
		node:    node,
		wake:    make(chan struct{}, 1),
		sources: map[string][]finding.Finding{},
		written: map[string]written{},
	}
}

// Set replaces what one source, such as "hardware", finds wrong. Only errors
// are reported, and none means repaired. It never waits for the API server.
func (r *Reporter) Set(source string, findings ...finding.Finding) {
	r.Note(source, slices.DeleteFunc(slices.Clone(findings), func(f finding.Finding) bool { return f.Severity != finding.Error })...)
}

// Note is Set for findings that are reported whatever their severity.
func (r *Reporter) Note(source string, findings ...finding.Finding) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.Equal(r.sources[source], findings) {
		return
	}
	r.sources[source] = findings
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Run writes the reports until ctx ends. It leaves them standing then, since
// the faults outlast the process.
func (r *Reporter) Run(ctx context.Context) {
	var due <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
		case <-due:
		}
		due = nil
		if err := r.sync(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Could not report this node's faults to the cluster; will try again")
			due = time.After(wait.Jitter(retry, 1))
		} else if len(r.written) > 0 {
			next := slices.MinFunc(slices.Collect(maps.Values(r.written)), func(a, b written) int { return a.due.Compare(b.due) })
			due = time.After(time.Until(next.due))
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// faults merges the findings of one code: 32 unbound devices are one report.
func (r *Reporter) faults() map[string]finding.Finding {
	r.mu.Lock()
	defer r.mu.Unlock()
	faults, more := map[string]finding.Finding{}, map[string]int{}
	for _, source := range slices.Sorted(maps.Keys(r.sources)) {
		for _, f := range r.sources[source] {
			if _, seen := faults[f.Code]; seen {
				more[f.Code]++
			} else {
				faults[f.Code] = f
			}
		}
	}
	for code, n := range more {
		f := faults[code]
		f.Message += fmt.Sprintf(" (and %d more like it)", n)
		faults[code] = f
	}
	return faults
}

func (r *Reporter) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	faults, now := r.faults(), time.Now()
	var errs []error
	for code, f := range faults {
		w, known := r.written[code]
		if w.Finding == f && now.Before(w.due) {
			continue
		}
		if !known {
			w.first = now
		}
		// A write that fails may still have happened, and then needs its repair.
		w.Finding, w.due = f, now
		err := r.write(ctx, newEvent(r.node, f, w.first, now, w.count+1))
		if err == nil {
			w.count++
			w.due = now.Add(wait.Jitter(renewal, 0.1))
		}
		r.written[code] = w
		errs = append(errs, err)
	}
	for code, w := range r.written {
		if _, lasts := faults[code]; lasts {
			continue
		}
		w.Message = "Repaired: " + w.Message
		event := newEvent(r.node, w.Finding, w.first, now, w.count)
		event.Type, event.Reason = corev1.EventTypeNormal, "Repaired"
		err := r.write(ctx, event)
		if err == nil {
			delete(r.written, code)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// write replaces the Event, which an earlier run may have made and the API
// server may have expired.
func (r *Reporter) write(ctx context.Context, event *corev1.Event) error {
	patch, err := json.Marshal(event)
	if err == nil {
		_, err = r.events.Patch(ctx, event.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if apierrors.IsNotFound(err) {
		_, err = r.events.Create(ctx, event, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("write Event %s/%s: %w", event.Namespace, event.Name, err)
	}
	return nil
}
