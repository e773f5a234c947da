package node

import (
	"context"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/fabricwire/fabricwire/internal/api/taintrule"
)

const (
	// rulesRecheck is long because every node asks, and only an upgrade of the control plane changes the answer.
	rulesRecheck = 30 * time.Minute
	// rulesPatience bounds the wait for the first list: limits are served while the API server is away.
	rulesPatience = 3 * time.Second
)

// followTaintRules keeps limits off the cards that DeviceTaintRules taint. Kubernetes applies those to claims only.
func (p *Plugin) followTaintRules(ctx context.Context) {
	var store cache.Store
	tell := func() {
		p.loop.tell(func(in *inputs) {
			in.node, in.rules = p.env.NodeName, nil
			for _, object := range store.List() {
				rule := taintrule.Of(p.env.DriverName, object.(*resourceapi.DeviceTaintRule))
				if rule.Selects(in.node, rule.Device) {
					in.rules = append(in.rules, rule)
				}
			}
		})
	}
	rules := taintrule.Source{Client: p.env.Client, Recheck: rulesRecheck}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.ToListWatcherWithWatchListSemantics(
			&cache.ListWatch{ListWithContextFunc: rules.List, WatchFuncWithContext: rules.Watch}, p.env.Client),
		ObjectType: &resourceapi.DeviceTaintRule{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { tell() }, UpdateFunc: func(any, any) { tell() }, DeleteFunc: func(any) { tell() },
		},
	})
	p.background(func(ctx context.Context) error {
		informer.RunWithContext(ctx)
		return nil
	})
	select {
	case <-informer.HasSyncedChecker().Done():
	case <-time.After(rulesPatience):
	case <-ctx.Done():
	}
}
