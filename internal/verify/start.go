package verify

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/text"
	"github.com/fabricwire/fabricwire/internal/verify/report"
)

// stuckShare is the part of StartTimeout for which a pod may be unschedulable, or fail to pull.
const stuckShare = 10

// startPods returns when each site has a running pod, or is skipped.
func (r *run) startPods(ctx context.Context, owner metav1.OwnerReference) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sites := r.pending()
	r.say("starting %s in namespace %s", text.Count(len(sites), "pod"), r.Namespace)
	states, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(r.Client.CoreV1().RESTClient(), "pods", r.Namespace,
			func(options *metav1.ListOptions) { options.LabelSelector = r.selector().LabelSelector }),
		ObjectType: &corev1.Pod{}, Handler: cache.ResourceEventHandlerFuncs{},
		Transform: func(object any) (any, error) {
			if pod, isPod := object.(*corev1.Pod); isPod {
				return stateOf(pod), nil
			}
			return object, nil
		},
	})
	go informer.RunWithContext(ctx)

	creating, creatingCtx := errgroup.WithContext(ctx)
	creating.SetLimit(requestsInFlight)
	var created atomic.Int32
	for _, s := range sites {
		creating.Go(func() error {
			err := r.create(creatingCtx, s, owner)
			r.mention("%d of %d pods created", created.Add(1), len(sites))
			// What refuses one pod will refuse the others.
			if err == nil || creatingCtx.Err() != nil || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
				return err
			}
			r.lose(s, report.CausePod, err.Error())
			return nil
		})
	}
	if err := creating.Wait(); err != nil {
		return err
	}
	return r.awaitPods(ctx, states)
}

func (r *run) create(ctx context.Context, s *site, owner metav1.OwnerReference) error {
	claims := r.claimsOf(s, owner)
	for _, claim := range claims {
		if _, err := r.Client.ResourceV1().ResourceClaims(r.Namespace).Create(ctx, claim, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("create a claim: %w", err)
		}
	}
	s.claims = nil
	if _, err := r.Client.CoreV1().Pods(r.Namespace).Create(ctx, r.podOf(s, claims, owner), metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("create a pod: %w", err)
	}
	return nil
}

func (r *run) awaitPods(ctx context.Context, states cache.Store) error {
	waiting, began := r.pending(), time.Now()
	total, stuckSince := len(waiting), map[*site]time.Time{}
	for {
		waiting = slices.DeleteFunc(waiting, func(s *site) bool {
			state := &podState{progress: stuck, cause: report.CausePod, why: "it has gone"}
			if stored, found, _ := states.GetByKey(r.Namespace + "/" + s.pod); found {
				state = stored.(*podState)
			}
			if _, known := stuckSince[s]; state.progress != stuck || !known {
				stuckSince[s] = time.Now()
			}
			switch {
			case state.progress == running:
			case state.progress == ended, state.progress == stuck && time.Since(stuckSince[s]) > r.StartTimeout/stuckShare:
				r.lose(s, state.cause, "the test pod did not start: "+state.why)
			case time.Since(began) > r.StartTimeout:
				r.lose(s, state.cause, fmt.Sprintf("the test pod did not start within %s: %s", r.StartTimeout, state.why))
			default:
				return false
			}
			return true
		})
		if len(waiting) == 0 {
			return nil
		}
		r.mention("waiting for %d of %s, such as that on %s", len(waiting), text.Count(total, "pod"), waiting[0].Name)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// lose skips a site whose pod has failed it.
func (r *run) lose(s *site, cause report.Cause, why string) {
	why = text.Clip(why, 400)
	s.skip(untested(cause, why))
	r.notePod(s, cause, why)
}

func (r *run) notePod(s *site, cause report.Cause, why string) {
	if cause == report.CauseImage {
		r.notes.add(finding.New(finding.Error, "image-unusable", "%s", why).
			WithFix("Check --image, and --image-pull-secret for a private registry. --agent-image must be of this release."), s.Name)
		return
	}
	r.notes.add(finding.New(finding.Error, "pod-failed", "%s", why).
		WithFix(fmt.Sprintf("See fabricwire status, and: kubectl events -n %s --for pod/%s", r.Namespace, s.pod)), s.Name)
}

type progress int

const (
	// stuck is for a fault that may pass. Zero is for a pod that is starting.
	stuck progress = iota + 1
	running
	ended
)

// podState is all that is kept of a pod.
type podState struct {
	metav1.ObjectMeta
	progress progress
	cause    report.Cause
	why      string
}

func stateOf(pod *corev1.Pod) *podState {
	state := &podState{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace, ResourceVersion: pod.ResourceVersion},
		cause:      report.CausePod, why: "it is " + string(pod.Status.Phase),
	}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			state.progress, state.why = stuck, cmp.Or(c.Message, c.Reason)
		}
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		switch waiting, over := c.State.Waiting, c.State.Terminated; {
		case c.Name == agentContainer && c.State.Running != nil:
			state.progress = running
		case over != nil && (over.ExitCode != 0 || c.Name == agentContainer):
			state.progress, state.cause = ended, report.CauseImage
			state.why = fmt.Sprintf("container %s exited with status %d: %s", c.Name, over.ExitCode, cmp.Or(over.Message, over.Reason))
		case waiting != nil && waiting.Message != "":
			state.progress, state.why = stuck, waiting.Reason+": "+waiting.Message
			if strings.Contains(waiting.Reason, "Image") {
				state.cause = report.CauseImage
			}
		}
	}
	// The kubelet gives a reason for the whole pod when it refuses or evicts it.
	if pod.Status.Phase == corev1.PodFailed && (state.progress != ended || pod.Status.Reason != "") {
		state.progress, state.cause, state.why = ended, report.CausePod, cmp.Or(pod.Status.Message, pod.Status.Reason, "it has failed")
	}
	return state
}
