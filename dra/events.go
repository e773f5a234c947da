package dra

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

// events raises warnings where users look for them, without blocking.
type events struct {
	recorder record.EventRecorder
	node     string
}

func newEvents(ctx context.Context, options Options) *events {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: options.Client.CoreV1().Events("")})
	broadcaster.StartStructuredLogging(0)
	source := corev1.EventSource{Component: "fabricwire", Host: options.NodeName}
	return &events{recorder: broadcaster.NewRecorder(scheme.Scheme, source), node: options.NodeName}
}

func (e *events) warnPods(namespace string, pods []grant.Pod, reason, message string) {
	for _, pod := range pods {
		e.warn(corev1.ObjectReference{Kind: "Pod", Namespace: namespace, Name: pod.Name, UID: types.UID(pod.UID)}, reason, message)
	}
}

func (e *events) warnContainer(c nri.Container, reason, message string) {
	e.warnPods(c.Namespace, []grant.Pod{{Name: c.PodName, UID: c.PodUID}}, reason, message)
}

// warnNode gives the name as the UID, as the kubelet does; `kubectl describe node` looks for that.
func (e *events) warnNode(reason, message string) {
	e.warn(corev1.ObjectReference{Kind: "Node", Name: e.node, UID: types.UID(e.node)}, reason, message)
}

func (e *events) warn(about corev1.ObjectReference, reason, message string) {
	about.APIVersion = "v1"
	e.recorder.Event(&about, corev1.EventTypeWarning, reason, message)
}
