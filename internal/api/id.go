package api

import (
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/device"
)

const (
	shareSeparator = "::"
	// Unit takes the place of a device's name in the ids of a pool that gives all its cards for one unit.
	Unit = "all-cards"
)

// ID is the kubelet's id for one share of a device, counted from 1. The first is
// the bare name, so that holders keep their ids when sharing is turned on.
func ID(name string, share int) string {
	if share == 1 {
		return name
	}
	return name + shareSeparator + strconv.Itoa(share)
}

// ParseID is the inverse of ID. Another plugin's id comes back whole.
func ParseID(id string) (name string, share int) {
	name, suffix, _ := strings.Cut(id, shareSeparator)
	if share, err := strconv.Atoi(suffix); err == nil && share > 1 {
		return name, share
	}
	return id, 1
}

// IsDeviceName tells the name of a device that the host has, or once had, from
// the ids of other plugins, which use verbs names, addresses or numbers.
func IsDeviceName(name string, host device.Snapshot) bool {
	_, usable := host.Find(name)
	return usable || strings.HasPrefix(name, "pci-") || slices.ContainsFunc(host.Skipped, func(s device.Skipped) bool { return s.Name == name })
}

// IsUnit reports whether this project's plugin made up the id for all the cards of a pool.
func IsUnit(id string) bool {
	name, _ := ParseID(id)
	return name == Unit
}
