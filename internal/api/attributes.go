package api

const (
	// FunctionAttribute is a [device.Function].
	FunctionAttribute = "pciFunction"
	// PKeysAttribute has a card's InfiniBand partition keys, joined by commas. A value has room for nine, so a
	// card with more has no such attribute.
	PKeysAttribute = "ibPKeys"
)

// AttributeNames are all that a device can have. One without a domain belongs to the driver.
var AttributeNames = []string{
	TypeAttribute, IndexAttribute, CountAttribute, LeftOutAttribute, PoolAttribute, DegradedAttribute, MultusDeviceID, MultusResourceName,
	"ibName", "kernelDriver", "pciDeviceID", "pcieSwitch", "rateGbps", "firmware", "netdev",
	"pciVendorID", FunctionAttribute, "pciParent", "parentNetdev", "ibSubnet", PKeysAttribute,
	"resource.kubernetes.io/pciBusID", "resource.kubernetes.io/pcieRoot", "resource.kubernetes.io/numaNode",
	"resource.aws.com/devicegroup1_id", "resource.aws.com/devicegroup4_id",
	"resource.aws.com/devicegroup8_id", "resource.aws.com/devicegroup16_id",
	"dra.net/pciAddress", "dra.net/pciDevice", "dra.net/pciSubsystem", "dra.net/pciVendor",
	"dra.net/numaNode", "dra.net/rdma", "dra.net/rdmaDevice",
}
