package rival

import (
	"cmp"
	"context"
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

// Holder is a pod that has devices from another allocator.
type Holder struct {
	Namespace, Pod string
	// Driver is set for a claim, and Resource for a device plugin's resource.
	Driver, Resource string
	// Devices are under this project's names.
	Devices []string
	// Class is set if the pod has some device of it, and it is not known which.
	Class api.Class
}

// Ask returns the device plugins that the kubelet has the host's devices from,
// whatever their sockets are called, and the pods that hold them from any rival.
// The error is [fs.ErrNotExist] if the node has no socket to ask at.
func (s Self) Ask(ctx context.Context, node *nodefs.FS, host device.Snapshot) (Conflicts, error) {
	account, err := kubelet.Ask(ctx, node, s.KubeletDir)
	if err != nil {
		return Conflicts{}, err
	}
	return Conflicts{Rivals: s.plugins(account.Offered, host), Holders: s.holders(account.Pods, host)}, nil
}

func (s Self) classOf(resource string) api.Class {
	return cmp.Or(s.Resources.Class(resource), awsResources[resource])
}

// ownID reports whether the kubelet has an id from this project's device plugin.
func (s Self) ownID(resource, id string, host device.Snapshot) bool {
	name, _ := api.ParseID(id)
	return s.Resources.Class(resource) != "" && api.IsDeviceName(name, host)
}

func (s Self) plugins(offered []*podresources.ContainerDevices, host device.Snapshot) []Rival {
	var rivals []Rival
	for _, devices := range offered {
		resource := devices.GetResourceName()
		class := s.classOf(resource)
		foreign := func(id string) bool { return !s.ownID(resource, id, host) }
		if class != "" && slices.ContainsFunc(devices.GetDeviceIds(), foreign) &&
			!slices.ContainsFunc(rivals, func(r Rival) bool { return r.Resource == resource }) {
			rivals = append(rivals, Rival{Name: "the device plugin for " + resource, Resource: resource, Classes: []api.Class{class}})
		}
	}
	slices.SortFunc(rivals, func(a, b Rival) int { return strings.Compare(a.Resource, b.Resource) })
	return rivals
}

func (s Self) holders(pods []*podresources.PodResources, host device.Snapshot) []Holder {
	names := aliases(host)
	var holders []Holder
	for _, pod := range pods {
		start := len(holders)
		add := func(driver, resource, name string, class api.Class) {
			i := slices.IndexFunc(holders[start:], func(h Holder) bool { return h.Driver == driver && h.Resource == resource })
			if i < 0 {
				i = len(holders) - start
				holders = append(holders, Holder{Namespace: pod.GetNamespace(), Pod: pod.GetName(), Driver: driver, Resource: resource})
			}
			if h := &holders[start+i]; name == "" {
				h.Class = class
			} else if at, known := slices.BinarySearch(h.Devices, name); !known {
				h.Devices = slices.Insert(h.Devices, at, name)
			}
		}
		for _, container := range pod.GetContainers() {
			s.foreignDevices(container, host, names, add)
			s.foreignClaims(container, names, add)
		}
	}
	slices.SortFunc(holders, compareHolders)
	return holders
}

// addHeld notes a device by its name or, failing that, by its class.
type addHeld func(driver, resource, name string, class api.Class)

// foreignDevices passes on what a container holds from other device plugins.
func (s Self) foreignDevices(container *podresources.ContainerResources, host device.Snapshot, names map[string]string, add addHeld) {
	for _, devices := range container.GetDevices() {
		resource := devices.GetResourceName()
		for _, id := range devices.GetDeviceIds() {
			base, share := api.ParseID(id)
			// The kubelet no longer accounts for a share that was on offer under a higher --shares.
			accounted := s.ownID(resource, id, host) && (s.Shares == 0 || share <= s.Shares)
			if name, class := names[base], s.classOf(resource); !accounted && (name != "" || class != "") {
				add("", resource, name, class)
			}
		}
	}
}

// foreignClaims passes on what a container holds from other DRA drivers.
func (s Self) foreignClaims(container *podresources.ContainerResources, names map[string]string, add addHeld) {
	for _, claim := range container.GetDynamicResources() {
		for _, held := range claim.GetClaimResources() {
			switch driver, name := held.GetDriverName(), names[held.GetDeviceName()]; {
			case s.ownClaim(claim, held):
			case driver == neuronDriver:
				add(driver, "", name, api.Neuron)
			case name != "" || driver == s.Driver:
				// Under DRANET's name even its claims on plain NICs count: it has yet to unprepare them.
				add(driver, "", name, "")
			}
		}
	}
}

func compareHolders(a, b Holder) int {
	return slices.Compare([]string{a.Namespace, a.Pod, a.Driver, a.Resource}, []string{b.Namespace, b.Pod, b.Driver, b.Resource})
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

// aliases maps what other allocators call a device to its name. AWS's plugin uses
// the verbs name, SR-IOV plugins the address, and DRANET the name or the netdev.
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
	}
	return names
}
