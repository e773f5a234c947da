package taintrule

import (
	"context"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	resourcebeta "k8s.io/api/resource/v1beta2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

// Source reads all DeviceTaintRules. Kubernetes serves them as v1 from 1.37, and 1.36 can serve them as
// v1beta2. A cluster that serves neither has none.
type Source struct {
	Client kubernetes.Interface
	// Recheck is how long a watch lasts on a cluster that does not serve them.
	Recheck time.Duration
}

// List returns the rules as v1.
func (s Source) List(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	if list, err := s.Client.ResourceV1().DeviceTaintRules().List(ctx, options); !apierrors.IsNotFound(err) {
		return list, err
	}
	beta, err := s.Client.ResourceV1beta2().DeviceTaintRules().List(ctx, options)
	if apierrors.IsNotFound(err) {
		return &resourceapi.DeviceTaintRuleList{}, nil
	} else if err != nil {
		return nil, err
	}
	list := &resourceapi.DeviceTaintRuleList{ListMeta: beta.ListMeta}
	for i := range beta.Items {
		list.Items = append(list.Items, *fromBeta(&beta.Items[i]))
	}
	return list, nil
}

// Watch follows the rules as v1.
func (s Source) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if events, err := s.Client.ResourceV1().DeviceTaintRules().Watch(ctx, options); !apierrors.IsNotFound(err) {
		return events, err
	}
	beta, err := s.Client.ResourceV1beta2().DeviceTaintRules().Watch(ctx, options)
	switch {
	// An informer that wants its first list as a stream must get the error, which makes it list instead.
	case apierrors.IsNotFound(err) && !ptr.Deref(options.SendInitialEvents, false):
		silent := watch.NewFake()
		time.AfterFunc(s.Recheck, silent.Stop)
		return silent, nil
	case err != nil:
		return nil, err
	}
	return watch.Filter(beta, func(event watch.Event) (watch.Event, bool) {
		if rule, isRule := event.Object.(*resourcebeta.DeviceTaintRule); isRule {
			event.Object = fromBeta(rule)
		}
		return event, true
	}), nil
}

func fromBeta(beta *resourcebeta.DeviceTaintRule) *resourceapi.DeviceTaintRule {
	taint := beta.Spec.Taint
	return &resourceapi.DeviceTaintRule{ObjectMeta: beta.ObjectMeta, Spec: resourceapi.DeviceTaintRuleSpec{
		DeviceSelector: (*resourceapi.DeviceTaintSelector)(beta.Spec.DeviceSelector),
		Taint:          resourceapi.DeviceTaint{Key: taint.Key, Value: taint.Value, Effect: resourceapi.DeviceTaintEffect(taint.Effect)},
	}}
}
