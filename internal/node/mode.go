package node

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/api"
)

// followMode never waits for the API server. Until the Node's label has been read, the State has no Mode.
func (p *Plugin) followMode() {
	if !p.env.ModeByLabel {
		p.loop.tell(func(in *inputs) { in.mode = p.env.Mode })
		return
	}
	nodes, selector := p.env.Client.CoreV1().Nodes(), fields.OneTermEqualSelector(metav1.ObjectNameField, p.env.NodeName).String()
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = selector
			return nodes.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = selector
			return nodes.Watch(ctx, options)
		},
	}, p.env.Client)
	p.background(func(ctx context.Context) error {
		_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
			ListerWatcher: source, ObjectType: &corev1.Node{},
			Handler: cache.ResourceEventHandlerFuncs{
				AddFunc: func(object any) { p.labelled(ctx, labelOf(object)) },
				UpdateFunc: func(old, object any) {
					if labelOf(old) != labelOf(object) {
						p.labelled(ctx, labelOf(object))
					}
				},
			},
		})
		informer.RunWithContext(ctx)
		return nil
	})
}

func labelOf(object any) api.Mode { return api.Mode(object.(*corev1.Node).Labels[api.ModeLabel]) }

func (p *Plugin) labelled(ctx context.Context, label api.Mode) {
	mode := p.env.Mode
	if slices.Contains(api.Modes, label) {
		mode = label
	} else if label != "" {
		p.env.Events.WarnNode("InvalidAPILabel", fmt.Sprintf(
			"the label %s is %q, so the node serves its default, %s; set it to both, dra or device-plugin", api.ModeLabel, label, mode))
	}
	klog.FromContext(ctx).Info("Following the node's label", "api", mode)
	p.loop.tell(func(in *inputs) { in.mode = mode })
}
