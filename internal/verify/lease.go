package verify

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/output/finding"
)

func seconds(d time.Duration) int64 { return int64(math.Ceil(d.Seconds())) }

// holdLease makes the owner of all the run's other objects: a Job with no pods, whose deadline it keeps moving.
// If the process dies, the Job fails, its time to live of 0 deletes it, and the garbage collector takes the rest.
// That costs one write now and then, whatever the number of nodes.
func (r *run) holdLease(ctx context.Context, lost func(error)) (owner metav1.OwnerReference, release func(), err error) {
	jobs, began := r.Client.BatchV1().Jobs(r.Namespace), time.Now()
	job, err := jobs.Create(ctx, &batchv1.Job{ObjectMeta: r.meta(r.name()), Spec: batchv1.JobSpec{
		Parallelism: new(int32(0)), Completions: new(int32(1)), ActiveDeadlineSeconds: new(seconds(r.Lease)), TTLSecondsAfterFinished: new(int32(0)),
		Template: corev1.PodTemplateSpec{Spec: r.podSpec()},
	}}, metav1.CreateOptions{})
	if err != nil {
		return owner, nil, fmt.Errorf("create the Job that owns the test pods: %w", err)
	}
	if ptr.Deref(job.Spec.Suspend, false) {
		return owner, nil, fmt.Errorf("a queue suspends the Jobs of namespace %s, so that nothing would remove the test pods after a crash; choose another with --namespace", r.Namespace)
	}

	ctx, stop := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, r.Lease/2)
			defer cancel()
			patch := fmt.Appendf(nil, `{"spec":{"activeDeadlineSeconds":%d}}`, seconds(time.Since(began)+r.Lease))
			if _, err := jobs.Patch(ctx, r.name(), types.MergePatchType, patch, metav1.PatchOptions{}); apierrors.IsNotFound(err) {
				lost(fmt.Errorf("the Job %s, which owns the test pods, was deleted or could not be renewed within %s", r.name(), r.Lease))
			}
		}, r.Lease/6)
	})
	owner = metav1.OwnerReference{APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "Job", Name: job.Name, UID: job.UID}
	return owner, func() { stop(); renewing.Wait() }, nil
}

// cleanUp waits until the cards are free again, so that a job can follow at once.
func (r *run) cleanUp(ctx context.Context) {
	r.say("removing the test pods")
	ctx, cancel := context.WithTimeout(ctx, time.Minute+time.Duration(len(r.sites))*100*time.Millisecond)
	defer cancel()
	pods, claims := r.Client.CoreV1().Pods(r.Namespace), r.Client.ResourceV1().ResourceClaims(r.Namespace)
	first := r.selector()
	first.Limit = 1
	var deleted bool
	var failure error
	err := wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		if !deleted {
			failure = r.Client.BatchV1().Jobs(r.Namespace).Delete(ctx, r.name(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
			if apierrors.IsNotFound(failure) {
				failure = nil
			}
			// The garbage collector would do the rest, at 20 objects a second.
			failure = errors.Join(failure,
				pods.DeleteCollection(ctx, metav1.DeleteOptions{}, r.selector()), claims.DeleteCollection(ctx, metav1.DeleteOptions{}, r.selector()))
			deleted = failure == nil
		}
		podsLeft, podsErr := pods.List(ctx, first)
		claimsLeft, claimsErr := claims.List(ctx, first)
		return deleted && podsErr == nil && claimsErr == nil && len(podsLeft.Items)+len(claimsLeft.Items) == 0, nil
	})
	if err != nil {
		f := finding.New(finding.Warning, "not-yet-removed", "some test pods or their claims have yet to go, as on a node that is down")
		if failure != nil {
			f.Message = "the test pods could not be deleted, and will go by themselves: " + failure.Error()
		}
		r.say("%s", f.Message)
		r.notes.add(f.WithFix(fmt.Sprintf("kubectl get pods,resourceclaims -n %s -l %s -o wide", r.Namespace, first.LabelSelector)), "")
	}
}
