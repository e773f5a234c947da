// Package api has the names that fabricwire publishes, and the form that a device
// takes in a ResourceSlice and in the kubelet's device plugin API. The node plugin
// writes them, and the controller, status and the manifest tools read them.
package api

// The names of DRA drivers.
const (
	DefaultDriver = "fabricwire.io"
	// DRANETDriver is the name of DRANET, and so of AWS's EFA DRA driver. fabricwire can take it.
	DRANETDriver = "dra.net"
)

// The chart's DeviceClasses.
const (
	EFAClass    = "efa.fabricwire.io"
	RDMAClass   = "rdma.fabricwire.io"
	NeuronClass = "neuron.fabricwire.io"
	// AWSClass is also the class of AWS's EFA DRA driver.
	AWSClass = "efa.networking.k8s.aws"
)

// Mode is the kubelet APIs through which a node offers its devices.
type Mode string

// The modes.
const (
	// Both offers idle cards through both APIs. The first holder decides for its pool.
	Both         Mode = "both"
	DRA          Mode = "dra"
	DevicePlugin Mode = "device-plugin"
)

// Modes lists them all, the default first.
var Modes = []Mode{Both, DRA, DevicePlugin}

// Claims reports whether the mode offers devices to claims.
func (m Mode) Claims() bool { return m == Both || m == DRA }

// Limits reports whether the mode offers devices through the device plugin API.
func (m Mode) Limits() bool { return m == Both || m == DevicePlugin }

// The labels of a Node.
const (
	// ExpectedLabel gives the number of healthy devices that make the node ready, or max.
	ExpectedLabel = "fabricwire.io/expected-devices"
	// ModeLabel pins the node to a Mode, if its plugin is told to follow it.
	ModeLabel = "fabricwire.io/api"
)

// LintIgnoreAnnotation lists the codes that `fabricwire lint` does not report for an object.
const LintIgnoreAnnotation = "fabricwire.io/lint-ignore"

// The taints of a device.
const (
	// UnhealthyTaint has the code of the fault as its value.
	UnhealthyTaint = "fabricwire.io/unhealthy"
	// OtherAPITaint keeps a card from claims while it serves limits. It is no fault.
	OtherAPITaint = "fabricwire.io/serves-limits"
	// CordonTaint keeps a cordoned card from claims. The Node's annotation has the reason.
	CordonTaint = "fabricwire.io/cordoned"
)

// The attributes and capacities of a device that fabricwire reads back.
const (
	TypeAttribute = "type"
	// PoolAttribute is the name of the device's Pool.
	PoolAttribute = "pool"
	// DegradedAttribute is true for a card whose link is up but degraded, and otherwise absent.
	DegradedAttribute = "degraded"
	// CountAttribute is the number of published devices of the same Pool.
	CountAttribute = "countOnNode"
	// IndexAttribute numbers a node's devices of one pool and type from 0, in the order of their PCI addresses.
	IndexAttribute = "index"
	// LeftOutAttribute is the number of the node's healthy verbs devices that are not
	// published because they serve limits. It is absent if there are none, and so
	// wherever the cluster has device taints.
	LeftOutAttribute = "servingLimitsOnNode"
	// SharesCapacity is what each holder of a shared card consumes.
	SharesCapacity = "shares"
)
