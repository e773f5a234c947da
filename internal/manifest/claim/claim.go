// Package claim writes ResourceClaimTemplates, and the lines with which a pod uses them.
package claim

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

// MaxDevices is the most that Kubernetes allocates to one claim.
const MaxDevices = 32

// QuickCount is the largest count that every scheduler is quick to refuse. Before it gives up on a node, it tries
// each subset of the free devices, and in Kubernetes 1.34 each order of them.
const QuickCount = 8

// A Request asks for devices of one class.
type Request struct {
	// Kind is what the devices are, such as "efa" or "gpu". Names are made of it.
	Kind  string
	Class string
	// Count is a number, or a variable that will expand to one.
	Count string
	// Type, if set, keeps the request to devices with that type attribute.
	Type string
	// Picks, if set, has an item for each of the Count devices: the indexes of those that it may be. Each item is
	// written as a request of its own, which leaves the scheduler no order to try.
	Picks [][]int
	// OnNode, with Picks, demands a node that has exactly so many devices of the class.
	OnNode int
	// Lenient lets a device without an index meet any pick. Karpenter's model of a node that it could launch has none.
	Lenient bool
	// Early puts the request before the claim's others, so that a node that cannot meet it is refused before they
	// are tried.
	Early bool
	// MayStray lets the request take devices that break its group's Match, once those that meet it are taken.
	MayStray bool
}

// A Group is requests whose devices belong together.
type Group struct {
	Requests []Request
	// Match, if set, is an attribute on which all the group's devices must agree.
	Match string
}

// A Spec is what one claim asks for.
type Spec []Group

// Pack puts groups into as few claims as it can without changing their order. A group without Match may be split;
// one with Match has to fit in a claim.
func Pack(groups []Group) []Spec {
	var specs []Spec
	room := 0
	add := func(group Group) {
		if size := group.size(); size > room {
			specs, room = append(specs, nil), MaxDevices-size
		} else {
			room -= size
		}
		specs[len(specs)-1] = append(specs[len(specs)-1], group)
	}
	for _, group := range groups {
		if group.Match != "" || group.size() <= MaxDevices {
			add(group)
			continue
		}
		for _, request := range group.Requests {
			for first := 0; first < request.size(); first += MaxDevices {
				piece, end := request, min(first+MaxDevices, request.size())
				if piece.Count = strconv.Itoa(end - first); request.Picks != nil {
					piece.Picks = request.Picks[first:end]
				}
				add(Group{Requests: []Request{piece}})
			}
		}
	}
	return specs
}

// size takes a variable for a whole claim.
func (r Request) size() int {
	if n, err := strconv.Atoi(r.Count); err == nil {
		return n
	}
	return MaxDevices
}

func (g Group) size() int {
	size := 0
	for _, request := range g.Requests {
		size += request.size()
	}
	return size
}

// Label names what s asks for, such as "gpu-1-efa-4". A template's spec cannot be changed, so a template has the
// label in its name and a new count makes a new template. Selectors are too long to spell out, and add a hash.
func (s Spec) Label() string {
	var totals []Request
	for _, request := range s.requests() {
		if i := slices.IndexFunc(totals, func(r Request) bool { return r.Kind == request.Kind }); i >= 0 {
			totals[i].Count = strconv.Itoa(totals[i].size() + request.size())
		} else {
			totals = append(totals, request)
		}
	}
	// Cards go last, in whichever order they are asked for.
	if len(totals) == 2 && (totals[0].Kind == string(api.EFA) || totals[0].Kind == string(api.RDMA)) {
		slices.Reverse(totals)
	}
	var words []string
	for _, total := range totals {
		words = append(words, total.Kind)
		if total.MayStray {
			words = append(words, "any")
		}
		words = append(words, total.Count)
	}
	if slices.ContainsFunc(s.requests(), func(r Request) bool { return r.Picks != nil || r.Type != "" }) {
		sum := sha256.Sum256([]byte(source.YAML(source.Map(s.devices()))))
		words = append(words, hex.EncodeToString(sum[:3]))
	}
	return strings.Join(words, "-")
}

func (s Spec) requests() (all []Request) {
	for _, group := range s {
		all = append(all, group.Requests...)
	}
	return all
}
