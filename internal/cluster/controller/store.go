package controller

import (
	"context"
	"reflect"

	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

const byKey = "key"

// store is an informer that keeps a T in place of each API object.
type store[T any] struct {
	indexer  cache.Indexer
	informer cache.Controller
}

// entry is a reduced object, with enough metadata for an informer to file it.
type entry[T any] struct {
	namespace, name, version string
	value                    T
}

func (e *entry[T]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (e *entry[T]) DeepCopyObject() runtime.Object   { return e } // never changed
func (e *entry[T]) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: e.namespace, Name: e.name, ResourceVersion: e.version}
}

type object interface {
	runtime.Object
	metav1.Object
}

// newStore files each reduced object under its key. It calls changed, with nil
// for what did not or does not exist, only if the reduced form differs.
func newStore[O object, T any](
	access *Access, source readiness.Source[O], reduce func(O) T, key func(T) string, changed func(before, after *T),
) store[T] {
	entryOf := func(o O) *entry[T] {
		return &entry[T]{o.GetNamespace(), o.GetName(), o.GetResourceVersion(), reduce(o)}
	}
	valueOf := func(stored any) *T {
		if tombstone, ok := stored.(cache.DeletedFinalStateUnknown); ok {
			stored = tombstone.Obj
		}
		return &stored.(*entry[T]).value
	}
	indexer, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: reflect.New(reflect.TypeFor[O]().Elem()).Interface().(O),
		ListerWatcher: &cache.ListWatch{
			// Where the server cannot stream the first list, an informer would
			// hold all of it before it reduced any.
			ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
				var list metainternal.List
				version, err := source.Each(ctx, func(o O) { list.Items = append(list.Items, entryOf(o)) })
				list.ResourceVersion = version
				return &list, access.note("read "+source.String(), err)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				events, err := source.Watch(ctx, options)
				return events, access.note("read "+source.String(), err)
			},
		},
		Transform: func(received any) (any, error) {
			if o, whole := received.(O); whole {
				return entryOf(o), nil
			}
			return received, nil
		},
		Indexers: cache.Indexers{byKey: func(stored any) ([]string, error) { return []string{key(*valueOf(stored))}, nil }},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(stored any) { changed(nil, valueOf(stored)) },
			DeleteFunc: func(stored any) { changed(valueOf(stored), nil) },
			UpdateFunc: func(before, after any) {
				if !reflect.DeepEqual(valueOf(before), valueOf(after)) {
					changed(valueOf(before), valueOf(after))
				}
			},
		},
	})
	return store[T]{indexer.(cache.Indexer), informer}
}

// get returns what is filed under the key.
func (s store[T]) get(key string) []T {
	stored, _ := s.indexer.ByIndex(byKey, key) // fails only for an unknown index
	return values[T](stored)
}

func (s store[T]) all() []T { return values[T](s.indexer.List()) }

func values[T any](stored []any) []T {
	all := make([]T, len(stored))
	for i, e := range stored {
		all[i] = e.(*entry[T]).value
	}
	return all
}
