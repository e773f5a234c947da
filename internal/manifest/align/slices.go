package align

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/fabricwire/fabricwire/internal/api"
)

// acceleratorDrivers are the vendors' DRA drivers. Each has a DeviceClass of its own name.
var acceleratorDrivers = map[string]Kind{NVIDIA: GPU, AMD: GPU, "neuron.aws.com": Neuron}

// FromNode returns the machine that a node's ResourceSlices show, in use or not. driver is fabricwire's name there.
func FromNode(ctx context.Context, client kubernetes.Interface, node, driver string) (*Machine, error) {
	list, err := client.ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector(resourceapi.ResourceSliceSelectorNodeName, node).String(),
	})
	if err != nil {
		return nil, fmt.Errorf("list the ResourceSlices of node %q: %w", node, err)
	}
	if !slices.ContainsFunc(list.Items, func(s resourceapi.ResourceSlice) bool { return s.Spec.Driver == driver }) {
		return nil, fmt.Errorf("node %q has no ResourceSlice of driver %s; check its name, and that fabricwire serves DRA there", node, driver)
	}
	// A user who may not read the Node still gets an answer, which is wrong only while a former Node's slices linger.
	object, err := client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		object = &corev1.Node{}
	} else if err != nil {
		return nil, fmt.Errorf("get node %q: %w", node, err)
	}
	m := fromSlices(newestPools(object.UID, list.Items), driver)
	if m.leavesOut || m.hasNoCards() && len(m.pools) == 0 && offersCards(object) {
		return nil, fmt.Errorf("node %q serves limits now, so its ResourceSlices leave out its cards; "+
			"name an idle node of the same type, or use --simulate or --root", node)
	}
	return m, nil
}

// offersCards reports whether the kubelet has cards for limits, under the usual names.
func offersCards(node *corev1.Node) bool {
	return slices.ContainsFunc([]api.Class{api.EFA, api.RDMA}, func(class api.Class) bool {
		count := node.Status.Allocatable[corev1.ResourceName(api.Defaults()[class])]
		return !count.IsZero()
	})
}

func (m *Machine) hasNoCards() bool {
	return len(m.devices[EFA])+len(m.devices[rdma]) == 0 && !m.faulty[EFA] && !m.faulty[rdma]
}

// newestPools returns the slices that describe the Node now, of every driver.
func newestPools(node types.UID, all []resourceapi.ResourceSlice) (current []*resourceapi.ResourceSlice) {
	pools := map[string][]*resourceapi.ResourceSlice{}
	for i, s := range all {
		key := s.Spec.Driver + "/" + s.Spec.Pool.Name
		pools[key] = append(pools[key], &all[i])
	}
	for _, key := range slices.Sorted(maps.Keys(pools)) {
		newest, _ := api.NewestPool(node, pools[key], api.OriginOf)
		current = append(current, newest...)
	}
	return current
}

func fromSlices(current []*resourceapi.ResourceSlice, driver string) *Machine {
	m := fromPool(current, driver, api.Pool.IsDefault)
	m.pools = map[string]*Machine{}
	for _, s := range current {
		for _, entry := range s.Spec.Devices {
			pool := api.Pool{Name: api.PoolOf(entry)}
			if s.Spec.Driver == driver && !pool.IsDefault() && m.pools[pool.DeviceClass()] == nil {
				m.pools[pool.DeviceClass()] = fromPool(current, driver, func(other api.Pool) bool { return other == pool })
			}
		}
	}
	return m
}

// fromPool leaves out the cards of other pools, which have another class and count their indexes anew.
func fromPool(current []*resourceapi.ResourceSlice, driver string, wanted func(api.Pool) bool) *Machine {
	m := newMachine()
	m.hint = "; a node's slices show them only if a DRA driver serves them"
	for _, s := range current {
		for _, entry := range s.Spec.Devices {
			p, published := place{}, api.PublishedOf(entry)
			for name, attribute := range entry.Attributes {
				p[string(name)] = valueOf(attribute)
			}
			u := unit{at: p, variety: s.Spec.Driver}
			kind, isVendors := acceleratorDrivers[s.Spec.Driver]
			switch {
			case s.Spec.Driver == driver:
				kind, u.variety = Kind(api.ClassOf(published.Type)), varietyOf(published.Type)
				m.leavesOut = m.leavesOut || published.LeftOut > 0
				if kind != Neuron && !wanted(api.Pool{Name: api.PoolOf(entry)}) {
					continue
				}
				u.index, _ = strconv.Atoi(p[api.IndexAttribute])
				u.rateGbps, _ = strconv.Atoi(p["rateGbps"])
				m.lacksIndexes = m.lacksIndexes || p[api.IndexAttribute] == ""
				m.shares = max(m.shares, published.Shares)
			case !isVendors || slices.Contains([]string{"mig", "vfio", "amdgpu-partition"}, p["type"]):
				continue
			}
			m.add(kind, u, published.Fault == "")
		}
	}
	return m
}

func valueOf(attribute resourceapi.DeviceAttribute) string {
	switch {
	case attribute.StringValue != nil:
		return *attribute.StringValue
	case attribute.IntValue != nil:
		return strconv.FormatInt(*attribute.IntValue, 10)
	case len(attribute.IntValues) > 0: // A list of NUMA nodes starts with the device's own.
		return strconv.FormatInt(attribute.IntValues[0], 10)
	}
	return ""
}
