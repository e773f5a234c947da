package rival

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
)

// awsResources are served by AWS's plugins, whatever this project's are called.
var awsResources = map[string]api.Class{
	"vpc.amazonaws.com/efa":       api.EFA,
	"aws.amazon.com/neuron":       api.Neuron,
	"aws.amazon.com/neuroncore":   api.Neuron,
	"aws.amazon.com/neurondevice": api.Neuron,
}

// sharedPrefix starts the resources of Mellanox's shared device plugin, unless its configuration says otherwise.
const sharedPrefix = "rdma/"

// Holder is a pod that has devices from another allocator.
type Holder struct {
	Namespace, Pod string
	// UID is set in their place for a pod that only the kubelet's checkpoint shows.
	UID string
	// Driver is set for a claim, and Resource for a device plugin's resource.
	Driver, Resource string
	// Claims are those in which the pod has them from the Driver.
	Claims []string `json:",omitempty"`
	// Devices are under this project's names.
	Devices []string
	// Class is set if the pod has some device of it, and it is not known which.
	Class api.Class
}

// Ask returns the device plugins that the kubelet has the host's devices from,
// whatever their sockets are called, and the pods that hold them from any rival.
// known are the rivals of an earlier answer. The error is [fs.ErrNotExist] if the node has no socket to ask at.
func (s Self) Ask(ctx context.Context, node *nodefs.FS, host device.Snapshot, known []Rival) (Conflicts, error) {
	account, err := kubelet.Ask(ctx, node, s.KubeletDir)
	if err != nil {
		return Conflicts{}, err
	}
	return s.read(account, node, host, known), nil
}

func (s Self) read(account kubelet.Account, node *nodefs.FS, host device.Snapshot, known []Rival) Conflicts {
	var c Conflicts
	// Withholding all would be for good: the kubelet mends its checkpoint only when a plugin offers it devices.
	allocations, err := kubelet.AllocationsIn(node, s.PluginDir())
	if err != nil {
		c.Unread = err.Error()
	}
	names := aliases(host)
	records := s.foreignRecords(allocations, host, names)
	c.Rivals, c.Holders = s.plugins(s.withoutAdopted(account.Offered, allocations), host, names, records, known), s.holders(account.Pods, host, names, records)
	return c
}

func (s Self) classOf(resource string) api.Class {
	pool, ours := s.Pools.Serving(resource)
	switch {
	case ours && pool.IsDefault():
		return api.Class(pool.Name)
	case ours || strings.HasPrefix(resource, sharedPrefix):
		return cmp.Or(awsResources[resource], api.RDMA)
	}
	return awsResources[resource]
}

// ownID reports whether the kubelet has an id from this project's device plugin, or that counts it as one of its own.
func (s Self) ownID(resource, id string, host device.Snapshot) bool {
	name, _ := api.ParseID(id)
	pool, ours := s.Pools.Serving(resource)
	return ours && (pool.AllCards || api.IsUnit(id) || api.IsDeviceName(name, host))
}

// plugins knows a rival by its resource's name, by ids that name cards, or by the cards that it has given a pod.
func (s Self) plugins(offered []*podresources.ContainerDevices, host device.Snapshot, names map[string]string, records []*record, known []Rival) []Rival {
	foreign := map[string][]string{}
	for _, devices := range offered {
		for _, id := range devices.GetDeviceIds() {
			// Under any resource, a card's own name is from this project's plugin.
			if name, _ := api.ParseID(id); !api.IsDeviceName(name, host) && !api.IsUnit(id) {
				foreign[devices.GetResourceName()] = append(foreign[devices.GetResourceName()], id)
			}
		}
	}
	var rivals []Rival
	for _, resource := range slices.Sorted(maps.Keys(foreign)) {
		r := Rival{Name: "the device plugin for " + resource, Resource: resource}
		if class := s.classOf(resource); class != "" {
			r.Classes = []api.Class{class}
		}
		// The shared device plugin can be set to hand out EFAs too.
		r.Devices = cardsAmong(foreign[resource], names)
		for _, held := range records {
			if held.ResourceName == resource {
				r.Devices = append(r.Devices, held.cards...)
			}
		}
		// Its next pod gets the same cards as one that has ended.
		if i := slices.IndexFunc(known, func(k Rival) bool { return k.Name == r.Name }); i >= 0 {
			r.Devices = append(r.Devices, known[i].Devices...)
		}
		if r.Devices = slices.Compact(slices.Sorted(slices.Values(r.Devices))); len(r.Devices)+len(r.Classes) > 0 {
			rivals = append(rivals, r)
		}
	}
	return rivals
}

// holderSet collects what pods hold, by a Holder's other fields.
type holderSet map[[5]string]*Holder

// add notes devices by their names or, if there are none, by their class.
func (set holderSet) add(who Holder, class api.Class, names ...string) {
	key := who.key()
	if set[key] == nil {
		set[key] = &who
	}
	h := set[key]
	if len(names) == 0 {
		h.Class = class
	}
	h.Claims = slices.Compact(slices.Sorted(slices.Values(append(h.Claims, who.Claims...))))
	h.Devices = slices.Compact(slices.Sorted(slices.Values(append(h.Devices, names...))))
}

func (s Self) holders(pods []*podresources.PodResources, host device.Snapshot, names map[string]string, records []*record) []Holder {
	set, byID, podOf := holderSet{}, indexRecords(records), map[string]Holder{}
	for _, pod := range pods {
		who := Holder{Namespace: pod.GetNamespace(), Pod: pod.GetName()}
		for _, container := range pod.GetContainers() {
			s.foreignClaims(container, names, who, set)
			for _, devices := range container.GetDevices() {
				for _, id := range devices.GetDeviceIds() {
					held := byID[recordKey{container.GetName(), devices.GetResourceName(), id}]
					if held != nil {
						podOf[held.PodUID] = who
					} else if held = s.foreignRecord(listedAllocation(devices.GetResourceName(), id), host, names); held != nil {
						held.addTo(set, who)
					}
				}
			}
		}
	}
	for _, held := range records {
		who, listed := podOf[held.PodUID]
		if !listed {
			who.UID = held.PodUID
		}
		held.addTo(set, who)
	}
	var holders []Holder
	for _, h := range set {
		holders = append(holders, *h)
	}
	slices.SortFunc(holders, compareHolders)
	return holders
}

// foreignClaims adds what a container holds from other DRA drivers.
func (s Self) foreignClaims(container *podresources.ContainerResources, names map[string]string, who Holder, set holderSet) {
	for _, claim := range container.GetDynamicResources() {
		for _, held := range claim.GetClaimResources() {
			who.Driver, who.Claims = held.GetDriverName(), []string{claim.GetClaimName()}
			switch cards := cardsAmong([]string{held.GetDeviceName()}, names); {
			case s.ownClaim(claim, held):
			case who.Driver == neuronDriver:
				set.add(who, api.Neuron, cards...)
			case len(cards) > 0 || who.Driver == s.Driver:
				// Under DRANET's name even its claims on plain NICs count: it has yet to unprepare them.
				set.add(who, "", cards...)
			}
		}
	}
}

func (h Holder) key() [5]string { return [5]string{h.UID, h.Namespace, h.Pod, h.Driver, h.Resource} }

func compareHolders(a, b Holder) int {
	first, second := a.key(), b.key()
	return slices.Compare(first[:], second[:])
}

// ownClaim needs more than the driver's name only if that is also DRANET's. The
// CDI name outlives a reboot, which the driver's state does not.
func (s Self) ownClaim(claim *podresources.DynamicResource, held *podresources.ClaimResource) bool {
	if held.GetDriverName() != s.Driver {
		return false
	}
	return s.Driver != api.DRANETDriver || s.Prepared == nil || s.Prepared(claim.GetClaimNamespace(), claim.GetClaimName()) ||
		slices.ContainsFunc(held.GetCdiDevices(), func(d *podresources.CDIDevice) bool { return strings.HasPrefix(d.GetName(), s.Driver+"/claim=") })
}

// cardsAmong returns the devices that any of the words are aliases of.
func cardsAmong(words []string, names map[string]string) []string {
	var cards []string
	for _, word := range words {
		if name := names[word]; name != "" {
			cards = append(cards, name)
		}
	}
	return cards
}

// aliases maps what other allocators call a device to its name. AWS's plugin uses the verbs name, SR-IOV
// plugins the address, DRANET the name or the netdev, and Mellanox's shared plugin the node or the address.
func aliases(host device.Snapshot) map[string]string {
	names := map[string]string{}
	add := func(name string, others ...string) {
		for _, alias := range append(others, name) {
			if alias != "" {
				names[alias] = name
			}
		}
	}
	for _, s := range host.Skipped {
		if s.Faulty() {
			add(s.Name, s.IBName, s.Address)
		}
	}
	for _, d := range host.Devices {
		add(d.Name, d.IBName, d.Address, d.Netdev)
		for _, node := range d.Nodes {
			add(d.Name, node.Path)
		}
	}
	return names
}
