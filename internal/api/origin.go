package api

import (
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Origin says for which Node, and as part of which pool, a ResourceSlice was published.
type Origin struct {
	// Owner is the UID of the Node, if the slice says.
	Owner types.UID
	// Generation and Siblings are the pool's generation and its number of slices.
	Generation, Siblings int64
}

// OriginOf reads a slice's origin.
func OriginOf(slice *resourceapi.ResourceSlice) Origin {
	origin := Origin{Generation: slice.Spec.Pool.Generation, Siblings: slice.Spec.Pool.ResourceSliceCount}
	for _, owner := range slice.OwnerReferences {
		if owner.Kind == "Node" {
			origin.Owner = owner.UID
		}
	}
	return origin
}

// NewestPool picks, from the slices of one pool, those that describe the Node now. It leaves out older
// generations, and what a former Node of the same name has left for the garbage collector, whose generation
// may well be higher. An empty UID stands for a Node that could not be read, and matches every owner.
func NewestPool[S any](node types.UID, all []S, originOf func(S) Origin) (newest []S, complete bool) {
	var generation int64
	for _, slice := range all {
		origin := originOf(slice)
		former := node != "" && origin.Owner != "" && origin.Owner != node
		if former || origin.Generation < generation {
			continue
		}
		if origin.Generation > generation {
			newest, generation = nil, origin.Generation
		}
		newest = append(newest, slice)
		complete = int64(len(newest)) >= origin.Siblings
	}
	return newest, complete
}
