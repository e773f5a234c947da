package rival

import (
	"slices"

	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
)

// A pool that gives all its cards for one unit can take a resource over from Mellanox's shared plugin while that plugin's
// pods run. Each of their ids then counts as one of the pool's units, and stays in its list until the pod has ended.

type adoptedID struct{ resource, id string }

// Adopt says that this process lists another plugin's id, which is then no sign of that plugin.
func (w *Watcher) Adopt(resource, id string) { w.adopted.Store(adoptedID{resource, id}, nil) }

// withoutAdopted leaves out the ids that such a pool may be listing. Those that pods hold may be from another process's list.
func (s Self) withoutAdopted(offered []*podresources.ContainerDevices, allocations []kubelet.Allocation) []*podresources.ContainerDevices {
	held := map[adoptedID]bool{}
	for _, a := range allocations {
		for _, id := range a.IDs() {
			held[adoptedID{a.ResourceName, id}] = true
		}
	}
	var rest []*podresources.ContainerDevices
	for _, devices := range offered {
		resource, ids := devices.GetResourceName(), slices.Clone(devices.GetDeviceIds())
		if pool, _ := s.Pools.Serving(resource); pool.AllCards {
			ids = slices.DeleteFunc(ids, func(id string) bool { return held[adoptedID{resource, id}] || s.lists(resource, id) })
		}
		rest = append(rest, &podresources.ContainerDevices{ResourceName: resource, DeviceIds: ids})
	}
	return rest
}

func (s Self) lists(resource, id string) (listed bool) {
	if s.adopted != nil {
		_, listed = s.adopted.Load(adoptedID{resource, id})
	}
	return listed
}

// CardsGiven returns the cards whose nodes or names are in another plugin's reply to the kubelet.
func CardsGiven(a kubelet.Allocation, host device.Snapshot) []string {
	return slices.Compact(slices.Sorted(slices.Values(cardsAmong(a.Given(), aliases(host)))))
}
