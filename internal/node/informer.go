package node

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// followObjects calls changed with all of a source's objects after each change. It never waits for the
// API server, and returns a channel that is closed once the first list has been read.
func followObjects[T runtime.Object](p *Plugin, source *cache.ListWatch, kind T, changed func([]T)) <-chan struct{} {
	var store cache.Store
	tell := func() {
		var all []T
		for _, object := range store.List() {
			all = append(all, object.(T))
		}
		changed(all)
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.ToListWatcherWithWatchListSemantics(source, p.env.Client), ObjectType: kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(any) { tell() }, UpdateFunc: func(any, any) { tell() }, DeleteFunc: func(any) { tell() },
		},
	})
	p.background(func(ctx context.Context) error {
		informer.RunWithContext(ctx)
		return nil
	})
	return informer.HasSyncedChecker().Done()
}
