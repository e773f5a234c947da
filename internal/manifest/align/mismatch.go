package align

import (
	"fmt"
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
)

// A Mismatch says how a container's GPUs and cards are in different groups. At least one of its lists has an entry.
type Mismatch struct {
	// Group is what the machine's groups are, such as "PCIe root".
	Group string
	// GPUs are the addresses of the GPUs whose group has none of the container's cards.
	GPUs []string
	// Cards are the verbs names of the cards whose group has none of the container's GPUs.
	Cards []string
}

// Compare tells whether a container's GPUs and cards are in the groups that a [Plan] would align them by. It returns
// nil if they are, or if no choice of devices on this host is better than another, and an error if it cannot tell.
func Compare(host device.Snapshot, gpus []device.PCI, cards []device.Device) (*Mismatch, error) {
	kind := rdma
	if slices.ContainsFunc(cards, func(d device.Device) bool { return d.Type == device.EFA }) {
		kind = EFA
	}
	cards = slices.DeleteFunc(slices.Clone(cards), func(d device.Device) bool {
		return Kind(api.ClassOf(d.Type)) != kind || !d.Up()
	})
	m := FromSnapshot(host)
	chosen, _ := choose(GPU, len(gpus), m.devices[GPU], m.devices[kind])
	if len(gpus) == 0 || len(cards) == 0 || chosen.attribute == "" {
		return nil, nil
	}

	// These count devices by group.
	hostCards, ownCards, ownGPUs := map[string]int{}, map[string]int{}, map[string]int{}
	groupOf := func(pci device.PCI) string { return placeOf(pci)[chosen.attribute] }
	for _, u := range m.devices[kind] {
		hostCards[u.at[chosen.attribute]]++
	}
	for _, gpu := range gpus {
		if groupOf(gpu) == "" {
			return nil, fmt.Errorf("sysfs gives no %s for GPU %s", chosen.noun, gpu.Address)
		}
		ownGPUs[groupOf(gpu)]++
	}
	mismatch := &Mismatch{Group: chosen.noun}
	for _, card := range cards {
		group := groupOf(card.PCI)
		if group == "" {
			// A software device is near no GPU, so it matters only if the container has no other card.
			continue
		}
		ownCards[group]++
		if ownGPUs[group] == 0 {
			mismatch.Cards = append(mismatch.Cards, card.IBName)
		}
	}
	if len(ownCards) == 0 {
		return nil, fmt.Errorf("sysfs gives no %s for %s", chosen.noun, cards[0].IBName)
	}

	anyPaired, nearerCardExists := false, false
	for _, gpu := range gpus {
		group := groupOf(gpu)
		anyPaired = anyPaired || ownCards[group] > 0
		nearerCardExists = nearerCardExists || ownCards[group] < hostCards[group]
	}
	for _, gpu := range gpus {
		// A Plan too uses GPUs whose group has no card at all, but only beside GPUs that have one.
		if group := groupOf(gpu); ownCards[group] == 0 && (hostCards[group] > 0 || !anyPaired) {
			mismatch.GPUs = append(mismatch.GPUs, gpu.Address)
		}
	}
	// A far card does no harm if the GPUs also have every card that is near them.
	if mismatch.GPUs == nil && (mismatch.Cards == nil || !nearerCardExists) {
		return nil, nil
	}
	return mismatch, nil
}
