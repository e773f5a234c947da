package rival

import (
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
)

// record is an allocation of the host's devices by another device plugin. The kubelet's checkpoint has two
// things that its list of pods lacks: init containers, and the device nodes behind ids that name no card.
type record struct {
	kubelet.Allocation
	cards []string
	// class is set if some id is of that class, and nothing tells which card it is.
	class api.Class
}

type recordKey struct{ container, resource, id string }

func (s Self) foreignRecords(allocations []kubelet.Allocation, host device.Snapshot, names map[string]string) []*record {
	var records []*record
	for _, a := range allocations {
		if r := s.foreignRecord(a, host, names); r != nil {
			records = append(records, r)
		}
	}
	return records
}

// foreignRecord returns nil for this project's own allocation, and for one of other hardware.
func (s Self) foreignRecord(a kubelet.Allocation, host device.Snapshot, names map[string]string) *record {
	ids := slices.DeleteFunc(a.IDs(), func(id string) bool { return s.ownID(a.ResourceName, id, host) })
	if len(ids) == 0 {
		return nil
	}
	for i, id := range ids {
		ids[i], _ = api.ParseID(id)
	}
	named, given := cardsAmong(ids, names), cardsAmong(a.Given(), names)
	r := &record{Allocation: a, cards: slices.Concat(named, given)}
	excluded := cardsAmong(a.Given(), aliases(device.Snapshot{Devices: host.Excluded}))
	if len(named) < len(ids) && len(given)+len(excluded) == 0 {
		r.class = s.classOf(a.ResourceName)
	}
	if len(r.cards) == 0 && r.class == "" {
		return nil
	}
	return r
}

// listedAllocation stands for an id that the kubelet lists and its checkpoint does not show.
func listedAllocation(resource, id string) kubelet.Allocation {
	return kubelet.Allocation{ResourceName: resource, DeviceIDs: map[int64][]string{0: {id}}}
}

func indexRecords(records []*record) map[recordKey]*record {
	index := map[recordKey]*record{}
	for _, r := range records {
		for _, id := range r.IDs() {
			index[recordKey{r.ContainerName, r.ResourceName, id}] = r
		}
	}
	return index
}

func (r *record) addTo(set holderSet, who Holder) {
	who.Resource = r.ResourceName
	if len(r.cards) > 0 {
		set.add(who, "", r.cards...)
	}
	if r.class != "" {
		set.add(who, r.class)
	}
}
