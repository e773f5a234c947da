package dra

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"github.com/fabricwire/fabricwire/nri"
)

const uidIndex = "uid"

// podCache holds this node's pods under NRI injection, where a container may bear no sign of its claims.
// It starts at its first use: no other install has the right to read pods.
type podCache struct {
	client kubernetes.Interface
	index  func() cache.Indexer
}

func newPodCache(ctx context.Context, client kubernetes.Interface, node string) *podCache {
	return &podCache{client: client, index: sync.OnceValue(func() cache.Indexer {
		pods := client.CoreV1().Pods(metav1.NamespaceAll)
		source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				options.FieldSelector = "spec.nodeName=" + node
				return pods.List(ctx, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				options.FieldSelector = "spec.nodeName=" + node
				return pods.Watch(ctx, options)
			},
		}, client)
		informer := cache.NewSharedIndexInformer(source, &corev1.Pod{}, 0, cache.Indexers{
			uidIndex: func(object any) ([]string, error) { return []string{string(object.(*corev1.Pod).UID)}, nil },
		})
		_ = informer.SetTransform(func(object any) (any, error) {
			if pod, ok := object.(*corev1.Pod); ok {
				return claimsOnly(pod), nil
			}
			return object, nil
		})
		go informer.RunWithContext(ctx)
		return informer.GetIndexer()
	})}
}

// cached may be behind, but a pod's claims are settled before it is bound to a node.
func (p *podCache) cached(uid string) *corev1.Pod {
	found, _ := p.index().ByIndex(uidIndex, uid)
	if len(found) == 0 {
		return nil
	}
	return found[0].(*corev1.Pod)
}

// fetch returns nil for a pod that the API server does not have, such as a static one.
func (p *podCache) fetch(ctx context.Context, c nri.Container) (*corev1.Pod, error) {
	pod, err := p.client.CoreV1().Pods(c.Namespace).Get(ctx, c.PodName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && string(pod.UID) != c.PodUID {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return pod, nil
}

// claimsOnly keeps what containerClaims reads.
func claimsOnly(pod *corev1.Pod) *corev1.Pod {
	slim := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion},
		Spec:       corev1.PodSpec{ResourceClaims: pod.Spec.ResourceClaims},
		Status:     corev1.PodStatus{ResourceClaimStatuses: pod.Status.ResourceClaimStatuses, ExtendedResourceClaimStatus: pod.Status.ExtendedResourceClaimStatus},
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if len(c.Resources.Claims) > 0 {
			slim.Spec.Containers = append(slim.Spec.Containers, corev1.Container{Name: c.Name, Resources: corev1.ResourceRequirements{Claims: c.Resources.Claims}})
		}
	}
	return slim
}

// containerClaims resolves a container's claims as the kubelet does.
func containerClaims(pod *corev1.Pod, container string) []claimRef {
	var refs []claimRef
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if c.Name != container {
			continue
		}
		for _, use := range c.Resources.Claims {
			i := slices.IndexFunc(pod.Spec.ResourceClaims, func(claim corev1.PodResourceClaim) bool { return claim.Name == use.Name })
			if i < 0 {
				continue
			}
			if name, _, _ := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[i]); name != nil {
				refs = append(refs, claimRef{name: *name, request: use.Request})
			}
		}
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		for _, mapping := range extended.RequestMappings {
			if mapping.ContainerName == container {
				refs = append(refs, claimRef{name: extended.ResourceClaimName, request: mapping.RequestName})
			}
		}
	}
	return refs
}
