package grant

import (
	"strings"

	"github.com/fabricwire/fabricwire/internal/api"
)

// keySeparator is in no device's and no resource's name.
const keySeparator = "@"

// Hold is a limit's hold on one card, through one of the kubelet's ids.
type Hold struct {
	Card, ID string
	// Resource is empty if it is not known yet. The card may have left that resource's pool since.
	Resource string
}

// HoldOf returns the hold of an id that names a card, or a share of one.
func HoldOf(resource, id string) Hold {
	card, _ := api.ParseID(id)
	return Hold{Card: card, ID: id, Resource: resource}
}

// IsUnit reports whether the id stands for all the cards of a pool, and so has a Hold on each.
func (h Hold) IsUnit() bool { return HoldOf(h.Resource, h.ID) != h }

// Key is the hold's name among the [Limits].
func (h Hold) Key() string {
	if h.IsUnit() {
		return h.Card + keySeparator + h.Resource + keySeparator + h.ID
	}
	return h.ID
}

// Hold is the inverse of [Hold.Key].
func (l Limits) Hold(key string) Hold {
	if parts := strings.SplitN(key, keySeparator, 3); len(parts) == 3 {
		return Hold{Card: parts[0], Resource: parts[1], ID: parts[2]}
	}
	return HoldOf(l[key].Resource, key)
}

// Has reports whether some limit holds the card.
func (l Limits) Has(card string) bool {
	for key := range l {
		if l.Hold(key).Card == card {
			return true
		}
	}
	return false
}
