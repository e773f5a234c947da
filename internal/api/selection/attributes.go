package selection

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
)

// attribute is one of [api.AttributeNames].
type attribute string

// derived are the attributes that follow from the choice of cards, and so cannot make it.
var derived = []string{
	api.IndexAttribute, api.CountAttribute, api.LeftOutAttribute,
	api.PoolAttribute, api.DegradedAttribute, api.MultusDeviceID, api.MultusResourceName,
}

// vocabulary has all the values of the attributes that have only a few.
var vocabulary = map[attribute][]string{
	api.TypeAttribute:     {string(device.EFA), string(device.InfiniBand), string(device.RoCE), string(device.IWARP), string(device.Other)},
	api.FunctionAttribute: {string(device.PhysicalFunction), string(device.VirtualFunction), string(device.SubFunction)},
}

// Attributes returns the names that a selector can use.
func Attributes() []string {
	return slices.DeleteFunc(slices.Clone(api.AttributeNames), func(name string) bool { return slices.Contains(derived, name) })
}

// lookUp also takes a name without its domain, such as pciBusID. DRANET's attributes need theirs: only EFAs
// have them, so a pciVendor that was meant for pciVendorID would quietly match no other card.
func lookUp(name string) (attribute, error) {
	if name == "pciAddress" { // as list and a claim's status call it
		name = "pciBusID"
	}
	if slices.Contains(derived, name) {
		return "", fmt.Errorf("%s depends on which cards are chosen, so it cannot choose them", name)
	}
	known := Attributes()
	named := func(full string) bool {
		return full == name || path.Base(full) == name && path.Dir(full) != api.DRANETDriver
	}
	if i := slices.IndexFunc(known, named); i >= 0 {
		return attribute(known[i]), nil
	}
	return "", fmt.Errorf("unknown attribute %.80q; choose from %s", name, strings.Join(known, ", "))
}

// card is a device with its attributes.
type card struct {
	device.Device
	attributes api.Attributes
}

func describe(d device.Device) card {
	attributes := api.AttributesOf(d)
	api.AddDRANETAttributes(attributes, d)
	return card{d, attributes}
}

// hides reports whether a fault keeps the card from showing the attribute's true value.
func (c card) hides(a attribute) bool {
	skipped := len(c.Ports) == 0
	switch a {
	case "rateGbps":
		return !c.Up()
	case "ibSubnet", api.PKeysAttribute:
		return !c.Up() && (c.Type == device.InfiniBand || c.Type == "")
	case "netdev":
		// A pod may have taken a virtual function's interface.
		return c.Netdev == "" && (skipped || c.Function == device.VirtualFunction && c.Type == device.RoCE)
	case api.TypeAttribute, "ibName", "dra.net/rdmaDevice", "kernelDriver", "firmware":
		_, shown := c.attributes[resourceapi.QualifiedName(a)]
		return skipped && !shown
	}
	return false
}

// spellings returns the texts that a glob is tried on: the published value, and the shorter form that lspci prints.
func (c card) spellings(a attribute) []string {
	var values []string
	switch value := c.attributes[resourceapi.QualifiedName(a)]; {
	case a == api.PKeysAttribute:
		values = c.PKeys
	case value.IntValue != nil:
		return []string{strconv.FormatInt(*value.IntValue, 10)}
	case value.BoolValue != nil:
		return []string{strconv.FormatBool(*value.BoolValue)}
	case value.StringValue != nil:
		values = []string{*value.StringValue}
	}
	all := slices.Clone(values)
	for _, value := range values {
		for _, prefix := range []string{"0x", "0000:"} {
			if short, found := strings.CutPrefix(value, prefix); found {
				all = append(all, short)
			}
		}
	}
	return all
}
