package settings

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

const removeNames = remove + ": a container sees only its own cards, and libraries use them all"

// mayGetOthers is the harm of naming cards in a manifest.
var mayGetOthers = Harm{Misnames, finding.Warning, "but the scheduler may give the pod other cards", removeNames}

// oneCard matches the name of one card, such as mlx5_0, mlx5_ib3 or ibp12s0, and not that of a family, such as mlx5.
var oneCard = regexp.MustCompile(`^(mlx\d+|bnxt|efa|erdma|hfi1|ionic|irdma|mana)_\D*\d|^(ib|roce|rdma|iw)[a-zP]+\d`)

// cards returns the container's EFAs, or its other cards.
func (c *Container) cards(efa bool) []Card {
	return slices.DeleteFunc(slices.Clone(c.Cards), func(card Card) bool { return card.EFA != efa || len(card.Ports) == 0 })
}

func names(cards []Card) string {
	var all []string
	for _, card := range cards {
		all = append(all, card.Name)
	}
	return text.Some(all, 4)
}

// selection judges a list of names by the cards that it selects. To leave some out is a choice, unless the list
// also names a card that is not here, which shows that it was written for another container.
func selection(library string, cards []Card, entries []string, negated bool, matches func(entry string, card Card) bool) Harm {
	unused := slices.DeleteFunc(slices.Clone(cards), func(card Card) bool {
		return slices.ContainsFunc(entries, func(entry string) bool { return matches(entry, card) }) != negated
	})
	absent := func(entry string) bool {
		return !slices.ContainsFunc(cards, func(card Card) bool { return matches(entry, card) })
	}
	switch {
	case len(unused) == 0:
		return Harm{}
	case len(unused) == len(cards):
		return Harm{Misnames, finding.Error, fmt.Sprintf("so %s uses none of this container's cards (%s)", library, names(cards)), removeNames}
	case !negated && slices.ContainsFunc(entries, absent):
		return Harm{Misnames, finding.Warning, fmt.Sprintf("which names a card that is not here, and keeps %s off %s", library, names(unused)), removeNames}
	}
	return Harm{}
}

// hasPort reports whether a card matches the port of a list's entry, which may give none.
func (c Card) hasPort(port string) bool {
	return port == "" || slices.ContainsFunc(c.Ports, func(p Port) bool { return strconv.Itoa(p.Number) == port })
}

// gidIndex judges the index of the address that a library sends from, on the cards that it uses. InfiniBand needs none.
func gidIndex(s Setting, job Job, uses func(Card) bool) Harm {
	const fix = remove + ", so that the library finds the address by itself"
	index, err := strconv.Atoi(strings.TrimSpace(s.Value))
	switch {
	case !job.Verbs || err != nil || index < 0:
		return Harm{}
	case job.Container == nil:
		return Harm{Misnames, finding.Warning, "but on RoCE the indexes of a card's addresses differ between pods", fix}
	}
	for _, card := range job.Container.cards(false) {
		for _, port := range card.Ports {
			if port.RoCE && len(port.GIDs) > 0 && !slices.Contains(port.GIDs, index) && uses(card) {
				return Harm{Misnames, finding.Error, fmt.Sprintf("but %s has addresses only at the indexes %v", card.Name, port.GIDs), fix}
			}
		}
	}
	return Harm{}
}
