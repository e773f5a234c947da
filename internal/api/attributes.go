package api

// AttributeNames are all that a device can have. One without a domain belongs to the driver.
var AttributeNames = []string{
	TypeAttribute, IndexAttribute, CountAttribute, LeftOutAttribute,
	"ibName", "kernelDriver", "pciDeviceID", "pcieSwitch", "rateGbps", "firmware", "netdev",
	"resource.kubernetes.io/pciBusID", "resource.kubernetes.io/pcieRoot", "resource.kubernetes.io/numaNode",
	"resource.aws.com/devicegroup1_id", "resource.aws.com/devicegroup4_id",
	"resource.aws.com/devicegroup8_id", "resource.aws.com/devicegroup16_id",
	"dra.net/pciAddress", "dra.net/pciDevice", "dra.net/pciSubsystem", "dra.net/pciVendor",
	"dra.net/numaNode", "dra.net/rdma", "dra.net/rdmaDevice",
}
