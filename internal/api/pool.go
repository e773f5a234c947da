package api

import (
	"fmt"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/device"
)

const (
	// MaxShares is well above the number of pods that a node runs.
	MaxShares = 1024
	// maxPoolName leaves room for the name in the path of a socket.
	maxPoolName = 24
)

// Pool is a set of a node's cards with a DeviceClass and a resource of its own. A card is in one pool.
// Each Class is a default pool, which has the cards that no other takes.
//
// It is not the pool of a ResourceSlice, which has all of a node's cards and the node's name.
type Pool struct {
	Name string
	// Resource is empty if limits cannot ask for the pool's cards.
	Resource string
	// Shares is how many claims or containers may hold one card. It is at least 1.
	Shares int
	// AllCards makes one unit of the Resource all of the pool's cards.
	AllCards bool
}

// IsDefault reports whether the pool is that of a Class.
func (p Pool) IsDefault() bool { return slices.Contains(Classes, Class(p.Name)) }

// DeviceClass returns the name of the chart's DeviceClass for the pool.
func (p Pool) DeviceClass() string { return p.Name + ".fabricwire.io" }

// Counted returns the resource in a Node's status that tells the number of the pool's cards, and how many of it
// make one card. The units of a pool with AllCards do not tell, so it has a second resource, which no pod can have.
func (p Pool) Counted() (resource string, perCard int) {
	if p.AllCards {
		return "fabricwire.io/" + p.Name + "-cards", 1
	}
	return p.Resource, max(p.Shares, 1)
}

// CheckPoolName says why a pool other than a default one cannot have that name.
func CheckPoolName(name string) error {
	switch {
	case len(name) > maxPoolName || len(validation.IsDNS1123Label(name)) > 0:
		return fmt.Errorf("a pool's name has 1 to %d lower-case letters, digits and inner hyphens", maxPoolName)
	case Pool{Name: name}.IsDefault(), name == "umad", name == "aws":
		return fmt.Errorf("the name %s belongs to one of the chart's deviceClasses; choose another", name)
	}
	return nil
}

// CheckResourceName says why the kubelet would refuse to register that name.
func CheckResourceName(name string) error {
	if !strings.Contains(name, "/") || strings.Contains(name, "kubernetes.io/") || strings.HasPrefix(name, "requests.") ||
		len(validation.IsQualifiedName("requests."+name)) > 0 {
		return fmt.Errorf("%q is not an extended resource name such as example.com/nic", name)
	}
	return nil
}

// PoolOf returns the name of the pool of a slice's entry. A plugin from before pools names none.
func PoolOf(entry resourceapi.Device) string {
	kind := device.Type(ptr.Deref(entry.Attributes[TypeAttribute].StringValue, ""))
	return ptr.Deref(entry.Attributes[PoolAttribute].StringValue, string(ClassOf(kind)))
}

// Pools are those of one install.
type Pools []Pool

// Serving returns the pool that has that Resource.
func (all Pools) Serving(resource string) (Pool, bool) {
	if i := slices.IndexFunc(all, func(p Pool) bool { return p.Resource == resource }); i >= 0 && resource != "" {
		return all[i], true
	}
	return Pool{}, false
}

// Pools returns the default pools, with these resources. A Neuron core serves one process, so those devices are never shared.
func (r Resources) Pools(shares int) Pools {
	return Pools{
		{Name: string(EFA), Resource: r[EFA], Shares: shares},
		{Name: string(RDMA), Resource: r[RDMA], Shares: shares},
		{Name: string(Neuron), Resource: r[Neuron], Shares: 1},
	}
}
