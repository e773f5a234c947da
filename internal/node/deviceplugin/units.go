package deviceplugin

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
	"github.com/fabricwire/fabricwire/internal/node/rival"
)

// In a pool with AllCards, each of the kubelet's ids is a unit that gives all the cards.

// cardsAnnotation lists a unit's cards in the reply to the kubelet, whose checkpoint keeps that for the pod's life.
// The id does not tell them, the pool may change, and under --inject=nri the reply has no CDI names.
const cardsAnnotation = "fabricwire.io/cards"

func recordOf(devices []device.Device) map[string]string {
	names := make([]string, len(devices))
	for i, d := range devices {
		names[i] = d.Name
	}
	return map[string]string{cardsAnnotation: strings.Join(names, ",")}
}

// unitRefusal says why a card keeps its pool from offering a unit, or is nil.
func unitRefusal(d node.Device) error {
	if d.NoUnits != "" {
		return errors.New(d.NoUnits)
	}
	return refusal(d)
}

// offerUnits lists the free units, which are healthy only if every card can be had: a job with a rail missing fails late, or runs slowly.
// Any id that a pod holds takes the place of one.
func offerUnits(devices []node.Device, shares int, held map[string]bool) (entries []*pluginapi.Device) {
	if len(devices) == 0 {
		return nil
	}
	whole := !slices.ContainsFunc(devices, func(d node.Device) bool { return unitRefusal(d) != nil })
	for share, free := 1, shares-len(held); share <= shares; share++ {
		id := api.ID(api.Unit, share)
		if _, isHeld := held[id]; !isHeld {
			if free--; free < 0 {
				continue
			}
		}
		entries = append(entries, entryOf(id, whole))
	}
	return entries
}

// adopt must come before the kubelet gets a list with another plugin's ids.
func (r *resource) adopt(state *node.State) {
	for id := range r.held(state) {
		if r.pool.AllCards && !api.IsUnit(id) {
			r.env.Rivals.Adopt(r.pool.Resource, id)
		}
	}
}

// preferUnits lets the ids of an earlier plugin or pool die out.
func preferUnits(available, required []string, size int) []string {
	ids := slices.Clone(required)
	for _, id := range slices.Sorted(slices.Values(available)) {
		if len(ids) < size && api.IsUnit(id) && !slices.Contains(required, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func resolveUnits(pool api.Pool, offered []node.Device, ids []string) (devices []device.Device, holds []grant.Hold, err error) {
	if len(offered) == 0 {
		return nil, nil, fmt.Errorf("this node has no card in the pool %s", pool.Name)
	}
	for _, d := range offered {
		if err := unitRefusal(d); err != nil {
			return nil, nil, fmt.Errorf("a unit is all %d cards of the pool %s, and %w", len(offered), pool.Name, err)
		}
		devices = append(devices, d.Device)
		for _, id := range ids {
			holds = append(holds, grant.Hold{Card: d.Name, ID: id, Resource: pool.Resource})
		}
	}
	return devices, holds, nil
}

// holdsOf returns what one of the kubelet's allocations holds of the pools' cards. It is adopted
// if another plugin made it, under the name of a pool that now counts its ids as units.
func holdsOf(env *node.Env, a kubelet.Allocation) (holds []grant.Hold, adopted bool) {
	pool, ours := env.Plan.Serving(a.ResourceName)
	// A unit keeps its cards even if its resource has been renamed since.
	cards := strings.FieldsFunc(a.Annotation(cardsAnnotation), func(r rune) bool { return r == ',' })
	if !ours && len(cards) == 0 {
		return nil, false
	}
	state := env.State()
	if len(cards) == 0 {
		for _, id := range a.IDs() {
			if hold := grant.HoldOf(a.ResourceName, id); api.IsDeviceName(hold.Card, state.Host) {
				holds = append(holds, hold)
			}
		}
		if adopted = len(holds) == 0 && pool.AllCards; !adopted {
			return holds, false
		}
		cards = adoptedCards(a, pool.Pool, state)
	}
	for _, card := range cards {
		for _, id := range a.IDs() {
			holds = append(holds, grant.Hold{Card: card, ID: id, Resource: a.ResourceName})
		}
	}
	return holds, adopted
}

// adoptedCards takes the whole pool for held if the other plugin's reply names no card.
func adoptedCards(a kubelet.Allocation, pool api.Pool, state *node.State) []string {
	cards := rival.CardsGiven(a, state.Host)
	if len(cards) > 0 {
		return cards
	}
	for _, d := range state.Host.Devices {
		if state.PoolOf(d.Name) == pool && !state.Excludes(d.Name) {
			cards = append(cards, d.Name)
		}
	}
	return cards
}
