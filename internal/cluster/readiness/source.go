package readiness

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/fabricwire/fabricwire/internal/node/report"
)

const (
	pluginLabels = "app.kubernetes.io/name=fabricwire,app.kubernetes.io/component=node"
	// pageSize bounds memory: a slice of 32 devices decodes to about 60 kB.
	pageSize = 250
)

// Source is a selection of API objects of type O.
type Source[O runtime.Object] struct {
	what           string
	labels, fields string
	list           func(context.Context, metav1.ListOptions) (runtime.Object, error)
	watch          func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

type resourceClient[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Select returns the source of a typed client's objects with these selectors.
// It calls them what in errors.
func Select[O, L runtime.Object](what string, client resourceClient[L], labels, fields string) Source[O] {
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, options)
	}
	return Source[O]{what, labels, fields, list, client.Watch}
}

// Each visits the current objects a page at a time, and returns the version from
// which to watch. Keeping an object keeps its whole page in memory.
func (s Source[O]) Each(ctx context.Context, visit func(O)) (resourceVersion string, err error) {
	options := metav1.ListOptions{LabelSelector: s.labels, FieldSelector: s.fields, Limit: pageSize}
	for {
		page, err := s.list(ctx, options)
		if err == nil {
			err = meta.EachListItem(page, func(object runtime.Object) error {
				visit(object.(O))
				return nil
			})
		}
		if err != nil {
			return "", fmt.Errorf("list %s: %w", s.what, err)
		}
		list := page.(metav1.ListInterface)
		if options.Continue = list.GetContinue(); options.Continue == "" {
			return list.GetResourceVersion(), nil
		}
	}
}

// String says which objects these are.
func (s Source[O]) String() string { return s.what }

// Watch follows the objects.
func (s Source[O]) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.LabelSelector, options.FieldSelector = s.labels, s.fields
	return s.watch(ctx, options)
}

// Sources are where the Facts come from.
type Sources struct {
	Client kubernetes.Interface
	Driver Driver
}

// Nodes selects all Nodes.
func (s Sources) Nodes() Source[*corev1.Node] {
	return Select[*corev1.Node]("Nodes", s.Client.CoreV1().Nodes(), "", "")
}

// Slices selects the driver's ResourceSlices on one node, or on all for "".
func (s Sources) Slices(node string) Source[*resourceapi.ResourceSlice] {
	selector := fields.Set{resourceapi.ResourceSliceSelectorDriver: s.Driver.Name}
	if node != "" {
		selector[resourceapi.ResourceSliceSelectorNodeName] = node
	}
	return Select[*resourceapi.ResourceSlice]("ResourceSlices", s.Client.ResourceV1().ResourceSlices(), "", selector.AsSelector().String())
}

// Reports selects what the nodes say of themselves.
func (s Sources) Reports() Source[*corev1.Event] {
	return Select[*corev1.Event]("the nodes' Events", s.Client.CoreV1().Events(report.Namespace), report.Label, "")
}

// DaemonSets selects the DaemonSets of plugins.
func (s Sources) DaemonSets(namespace string) Source[*appsv1.DaemonSet] {
	return Select[*appsv1.DaemonSet]("the plugin's DaemonSets", s.Client.AppsV1().DaemonSets(namespace), pluginLabels, "")
}

// Plugins selects the plugins' pods.
func (s Sources) Plugins(namespace string) Source[*corev1.Pod] {
	return Select[*corev1.Pod]("the plugin's pods", s.Client.CoreV1().Pods(namespace), pluginLabels, "")
}

// PluginsOn selects the plugins' pods on one node.
func (s Sources) PluginsOn(namespace, node string) Source[*corev1.Pod] {
	plugins := s.Plugins(namespace)
	plugins.fields = fields.OneTermEqualSelector("spec.nodeName", node).String()
	return plugins
}

// Warnings selects the Events among which WarningOf looks.
func (s Sources) Warnings(namespace string) Source[*corev1.Event] {
	return Select[*corev1.Event]("the plugin's Events", s.Client.CoreV1().Events(namespace), "", "type="+corev1.EventTypeWarning)
}
