package soak_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// visit is the life of a job that comes and goes.
func (c *churn) visit(j *job) {
	claim, started := c.launch(j)
	if started {
		offer := victim{j, make(chan struct{})}
		select {
		case c.victims <- offer:
			<-offer.deleted
		case <-time.After(j.stay):
			if j.restart {
				c.restart(j.pods[0])
			}
			c.awaitWarnings(j.pods...)
		}
	}
	c.finish(j, claim, started)
}

// reside is the life of a job that stays until ctx ends. Its last restart shows that its specs have survived.
func (c *churn) reside(ctx context.Context, j *job, settled func()) {
	claim, started := c.launch(j)
	settled()
	for staying := started; staying; {
		select {
		case <-c.nudges:
		case <-ctx.Done():
			staying = false
		}
		c.restart(j.pods[0])
	}
	c.awaitWarnings(j.pods...)
	c.finish(j, claim, started)
}

// launch starts the pods one after the other, so that a second one joins a claim that is prepared.
func (c *churn) launch(j *job) (claim *resourcev1.ResourceClaim, started bool) {
	if j.template {
		c.create(j.claimTemplate())
	} else {
		c.create(j.claim())
	}
	for _, pod := range j.pods {
		c.create(pod)
		started = c.awaitPod(pod, func() error {
			for _, want := range containersOf(pod) {
				if len(c.runsOf(pod, want.Name)) == 0 {
					return fmt.Errorf("container %s has not started", want.Name)
				}
			}
			return nil
		})
		if !started || !c.awaitPod(pod, func() (err error) { claim, err = c.claimOf(j); return err }) {
			return claim, false
		}
		for _, container := range containersOf(pod) {
			c.allot(pod.Name, container.Name, allotmentOf(container, claim))
		}
	}
	return claim, true
}

// create tries until the API server has the object, which may be from an attempt that seemed to fail.
func (c *churn) create(object runtime.Object) {
	c.comesTrue(unstuck, func() error {
		if err := c.TryCreate(c.t, object); !apierrors.IsAlreadyExists(err) {
			return err
		}
		return nil
	})
}

func (c *churn) claimOf(j *job) (*resourcev1.ResourceClaim, error) {
	name := j.name
	if j.template {
		pod, err := c.Client.CoreV1().Pods(c.namespace).Get(c.t.Context(), j.pods[0].Name, metav1.GetOptions{})
		if err != nil || len(pod.Status.ResourceClaimStatuses) == 0 {
			return nil, cmp.Or(err, errors.New("it has no claim"))
		}
		name = *pod.Status.ResourceClaimStatuses[0].ResourceClaimName
	}
	claim, err := c.Client.ResourceV1().ResourceClaims(c.namespace).Get(c.t.Context(), name, metav1.GetOptions{})
	if err != nil || claim.Status.Allocation == nil {
		return nil, cmp.Or(err, errors.New("its claim is not allocated"))
	}
	return claim, nil
}

func (c *churn) runsOf(pod *corev1.Pod, name string) []container {
	return c.census.where(func(run container) bool {
		return run.pod == pod.Name && run.name == name && run.namespace == c.namespace
	})
}

// awaitPod adds the pod's Events to a violation.
func (c *churn) awaitPod(pod *corev1.Pod, check func() error) bool {
	err := eventually(c.t.Context(), check)
	if err != nil {
		err = fmt.Errorf("pod %s, %w", pod.Name, err)
		events, _ := c.eventsOf(pod.Name)
		for _, e := range events {
			err = fmt.Errorf("%w\n%s %s: %s", err, clock(e.LastTimestamp.Time), e.Reason, e.Message)
		}
	}
	return c.holds(unstuck, err)
}

func (c *churn) eventsOf(pod string) ([]corev1.Event, error) {
	list, err := c.Client.CoreV1().Events(c.namespace).List(c.t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + pod})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// restart kills the pod's main container, and waits for the next.
func (c *churn) restart(pod *corev1.Pod) {
	c.awaitWarnings(pod)
	runs := c.runsOf(pod, "main")
	if last := runs[len(runs)-1]; !last.ended {
		_ = unix.Kill(last.pid, unix.SIGKILL)
	}
	c.awaitPod(pod, func() error {
		if len(c.runsOf(pod, "main")) == len(runs) {
			return errors.New("container main has not restarted")
		}
		c.restarts.Add(1)
		return nil
	})
}

// awaitWarnings comes before a container is ended, so that one with outdated nodes cannot leave without its Event.
func (c *churn) awaitWarnings(pods ...*corev1.Pod) {
	for _, pod := range pods {
		c.comesTrue(warned, func() error {
			history := c.hardware.history()
			for _, h := range c.holders(c.census.running(c.namespace, pod.Name)) {
				since, outdated := h.outdatedSince(history)
				if !outdated {
					continue
				}
				events, err := c.eventsOf(pod.Name)
				if err = cmp.Or(err, checkWarned(h, since, events)); err != nil {
					return err
				}
				c.warnings.Add(1)
			}
			return nil
		})
	}
}

// finish frees the job's tokens early, so that the next jobs contend for its devices while it stops.
func (c *churn) finish(j *job, claim *resourcev1.ResourceClaim, started bool) {
	ctx, pods, claims := c.t.Context(), c.Client.CoreV1().Pods(c.namespace), c.Client.ResourceV1().ResourceClaims(c.namespace)
	for _, pod := range j.pods {
		c.awaitPod(pod, func() error { return unlessGone(pods.Delete(ctx, pod.Name, metav1.DeleteOptions{})) })
	}
	c.release(j.devices())
	remove := claims.Delete
	if j.template {
		remove = c.Client.ResourceV1().ResourceClaimTemplates(c.namespace).Delete
	}
	c.comesTrue(unstuck, func() error { return unlessGone(remove(ctx, j.name, metav1.DeleteOptions{})) })
	stuck := slices.ContainsFunc(j.pods, func(pod *corev1.Pod) bool {
		return !c.awaitPod(pod, func() error {
			if running := c.census.running(c.namespace, pod.Name); len(running) > 0 {
				return fmt.Errorf("%v still runs", running[0])
			}
			return gone(pods.Get(ctx, pod.Name, metav1.GetOptions{}))
		})
	})
	if stuck || !started {
		return
	}
	c.awaitPod(j.pods[0], func() error { return gone(claims.Get(ctx, claim.Name, metav1.GetOptions{})) })
	c.comesTrue(tidy, func() error { return checkTidy(c.files(), string(claim.UID)) })
	c.lifecycles.Add(int64(len(j.pods)))
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// gone takes the results of a Get.
func gone(object metav1.Object, err error) error {
	if err == nil {
		return fmt.Errorf("%T %s has not gone", object, object.GetName())
	}
	return unlessGone(err)
}
