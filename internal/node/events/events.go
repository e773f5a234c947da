// Package events raises Events on a node and its pods.
package events

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/nri"
)

// Recorder raises warnings where users look for them, without blocking.
type Recorder struct {
	recorder record.EventRecorder
	node     string
}

// New returns a recorder that works until ctx ends.
func New(ctx context.Context, client corev1client.EventsGetter, node string) *Recorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: client.Events("")})
	broadcaster.StartStructuredLogging(0)
	source := corev1.EventSource{Component: "fabricwire", Host: node}
	return &Recorder{recorder: broadcaster.NewRecorder(scheme.Scheme, source), node: node}
}

// WarnPods warns each of the pods.
func (e *Recorder) WarnPods(namespace string, pods []grant.Pod, reason, message string) {
	for _, pod := range pods {
		e.warn(corev1.ObjectReference{Kind: "Pod", Namespace: namespace, Name: pod.Name, UID: types.UID(pod.UID)}, reason, message)
	}
}

// WarnContainer warns the pod of c.
func (e *Recorder) WarnContainer(c nri.Container, reason, message string) {
	e.WarnPods(c.Namespace, []grant.Pod{{Name: c.PodName, UID: c.PodUID}}, reason, message)
}

// WarnNode gives the name as the UID, as the kubelet does; `kubectl describe node` looks for that.
func (e *Recorder) WarnNode(reason, message string) {
	e.warn(corev1.ObjectReference{Kind: "Node", Name: e.node, UID: types.UID(e.node)}, reason, message)
}

func (e *Recorder) warn(about corev1.ObjectReference, reason, message string) {
	about.APIVersion = "v1"
	e.recorder.Event(&about, corev1.EventTypeWarning, reason, message)
}
