package cordoning

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/deviceattribute"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/cardlist"
	"github.com/fabricwire/fabricwire/internal/cluster/nodecards"
	"github.com/fabricwire/fabricwire/internal/output/natural"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// shownNames is enough for every card of the largest instance.
const shownNames = 40

// catalogue is what could be learnt of a node's cards.
type catalogue struct {
	node  string
	cards []cardlist.Card
	// incomplete says why the node may have more.
	incomplete error
}

// catalogueFor asks the node's plugin only if its slices do not have all the names, since that takes another right.
func (c Client) catalogueFor(ctx context.Context, node *corev1.Node, names []string) (catalogue, error) {
	var all []*resourceapi.ResourceSlice
	if _, err := c.Slices(node.Name).Each(ctx, func(slice *resourceapi.ResourceSlice) { all = append(all, slice) }); err != nil {
		return catalogue{}, err
	}
	known := catalogue{node: node.Name}
	pool, complete := api.NewestPool(node.UID, all, api.OriginOf)
	for _, slice := range pool {
		for _, entry := range slice.Spec.Devices {
			attribute := func(name resourceapi.QualifiedName) string { return ptr.Deref(entry.Attributes[name].StringValue, "") }
			known.cards = append(known.cards, cardlist.Card{
				Name: entry.Name, IBName: attribute("ibName"), Netdev: attribute("netdev"),
				Address: attribute(deviceattribute.StandardDeviceAttributePCIBusID),
			})
		}
	}
	if !slices.ContainsFunc(names, func(name string) bool { return len(known.matches(name)) == 0 }) {
		return known, nil
	}
	var cards []cardlist.Card
	plugin, err := nodecards.Find(ctx, c.Sources, c.PluginNamespace, node.Name)
	if err == nil {
		cards, err = plugin.All(ctx)
	}
	switch {
	case err == nil:
		known.cards = cards
	case !complete || len(known.cards) == 0 || c.Driver.NodeOf(node).BeforeDeviceTaints:
		known.incomplete = err
	}
	return known, nil
}

// matches prefers a device's own name, which no other has, to those that the host gives it.
func (c catalogue) matches(name string) (found []cardlist.Card) {
	if i := slices.IndexFunc(c.cards, func(card cardlist.Card) bool { return card.Name == name }); i >= 0 {
		return c.cards[i : i+1]
	}
	address := addressIn(name)
	for _, card := range c.cards {
		if name != "" && (card.IBName == name || card.Netdev == name) || address != "" && card.Address == address {
			found = append(found, card)
		}
	}
	return found
}

// find returns the card that a user means. Where the catalogue is incomplete, a PCI address is taken on trust.
func (c catalogue) find(name string) (card cardlist.Card, checked bool, err error) {
	found := c.matches(name)
	switch address := addressIn(name); {
	case len(found) == 1:
		return found[0], true, nil
	case len(found) > 1:
		return card, false, fmt.Errorf("%q stands for %s on node %s; name one of them", name, listed(found), c.node)
	case c.incomplete != nil && address != "":
		return cardlist.Card{Name: "pci-" + strings.NewReplacer(":", "-", ".", "-").Replace(address)}, false, nil
	case c.incomplete != nil:
		return card, false, fmt.Errorf("no ResourceSlice of node %s has a device %q, and %w. Give the card's PCI address instead", c.node, name, c.incomplete)
	case len(c.cards) == 0:
		return card, false, fmt.Errorf("node %s has no device %q, nor any other", c.node, name)
	}
	return card, false, fmt.Errorf("node %s has no device %q; it has %s", c.node, name, listed(c.cards))
}

var pciAddress = regexp.MustCompile(`^(?:pci-)?(?:([0-9a-f]{4,8})[:-])?([0-9a-f]{2})[:-]([0-9a-f]{2})[.-]([0-7])$`)

// addressIn reads 0000:4f:00.0, lspci's 4f:00.0 or a device's name. It returns "" for anything else.
func addressIn(name string) string {
	m := pciAddress.FindStringSubmatch(strings.ToLower(name))
	if m == nil {
		return ""
	}
	return fmt.Sprintf("%s:%s:%s.%s", cmp.Or(m[1], "0000"), m[2], m[3], m[4])
}

func label(card cardlist.Card) string {
	if card.IBName == "" || card.IBName == card.Name {
		return card.Name
	}
	return card.Name + " (" + card.IBName + ")"
}

func listed(cards []cardlist.Card) string {
	labels := make([]string, len(cards))
	for i, card := range cards {
		labels[i] = label(card)
	}
	natural.Sort(labels)
	return text.Some(labels, shownNames)
}
