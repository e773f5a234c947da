package deviceplugin

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/kubelet"
	"github.com/fabricwire/fabricwire/nri"
)

// holders works out which containers and pods have which cards through their limits.
type holders struct {
	env     *node.Env
	tracker *tracker
}

// limitsOf returns what a running container holds through its limits.
func limitsOf(c nri.Container) []grant.Holding {
	return slices.DeleteFunc(slices.Clone(c.Holdings), func(h grant.Holding) bool { return h.Request != "" })
}

// Allotment implements [node.Allocator].
func (h *holders) Allotment(ctx context.Context, c nri.Container) (node.Allotment, error) {
	state, allotment := h.env.State(), node.Allotment{ViaNRI: h.env.InjectNRI}
	cards := h.cardsOf(ctx, c)
	for _, name := range cards {
		allotment.Holdings = append(allotment.Holdings, grant.Holding{Device: name, Terms: state.LimitTerms(name)})
	}
	return allotment, h.checkVacated(c, cards)
}

// cardsOf prefers the runtime's CDI names. An old runtime shows none, and a
// container that was allocated under --inject=nri has none.
func (h *holders) cardsOf(ctx context.Context, c nri.Container) []string {
	var names []string
	for _, qualified := range c.CDINames {
		if name, ours := strings.CutPrefix(qualified, cdiKind+"="); ours {
			names = append(names, name)
		}
	}
	if len(names) > 0 || h.namesTellAll(c) {
		return names
	}
	allocations, err := kubelet.ReadAllocations(h.env.DevicePluginDir)
	if err != nil {
		// An error would stop every container on the node. PreStartContainer stops those that depend on it.
		klog.FromContext(ctx).Error(err, "Cannot tell whether a container holds devices", "pod", klog.KRef(c.Namespace, c.PodName), "container", c.Name)
	}
	for _, a := range allocations {
		if a.PodUID != c.PodUID || a.ContainerName != c.Name {
			continue
		}
		// What another plugin has given a container is left as it is.
		if holds, adopted := holdsOf(h.env, a); !adopted {
			for _, hold := range holds {
				names = append(names, hold.Card)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// namesTellAll spares most containers a read of the kubelet's checkpoint. Whatever
// this process allocates has CDI names; another one may have given none.
func (h *holders) namesTellAll(c nri.Container) bool {
	if !c.CDINamesKnown || h.env.InjectNRI || h.env.State().Predecessor.Limits() {
		return false
	}
	recorded := h.tracker.recordedPods.Load()
	return recorded != nil && !(*recorded)[c.PodUID]
}

// checkVacated holds a container back while a force-deleted pod still runs on its
// cards. The kubelet hands them on as soon as that pod's object is gone.
func (h *holders) checkVacated(c nri.Container, cards []string) error {
	state := h.env.State()
	cards = slices.DeleteFunc(slices.Clone(cards), func(card string) bool { return state.PoolOf(card).Shares > 1 })
	if len(cards) == 0 {
		return nil
	}
	containers, _ := h.env.Runtime.Running()
	for _, other := range containers {
		held := limitsOf(other)
		i := slices.IndexFunc(held, func(held grant.Holding) bool { return slices.Contains(cards, held.Device) })
		if i < 0 || other.PodUID == c.PodUID {
			continue
		}
		// Pods that got shares before those were turned off are both still in the kubelet's record.
		allocations, err := kubelet.ReadAllocations(h.env.DevicePluginDir)
		recorded := func(uid string) bool {
			return slices.ContainsFunc(allocations, func(a kubelet.Allocation) bool { return a.PodUID == uid })
		}
		if err == nil && !recorded(other.PodUID) {
			return fmt.Errorf("pod %s/%s has been deleted, but still runs with device %s; the kubelet retries, and succeeds once it has stopped",
				other.Namespace, other.PodName, held[i].Device)
		}
	}
	return nil
}

// Holders implements [node.Allocator]. The ledger adds the pods whose containers NRI does not show.
func (h *holders) Holders(ctx context.Context) ([]node.Holder, error) {
	var all []node.Holder
	// A use without a pod stands for any pod's, since the ledger names none at first.
	type use struct{ card, namespace, pod string }
	running := map[use]bool{}
	containers, _ := h.env.Runtime.Running()
	for _, c := range containers {
		held := limitsOf(c)
		if len(held) > 0 {
			all = append(all, node.Holder{Namespace: c.Namespace, Pod: grant.Pod{Name: c.PodName, UID: c.PodUID}, Holdings: held})
		}
		for _, holding := range held {
			running[use{card: holding.Device}], running[use{holding.Device, c.Namespace, c.PodName}] = true, true
		}
	}
	limits, err := grant.Read(ctx, h.env.Ledger, (*grant.Ledger).Limits)
	for _, key := range slices.Sorted(maps.Keys(limits)) {
		// An Event needs both the name, from the kubelet's list, and the UID, from its checkpoint.
		pod := grant.Pod{Name: limits[key].Pod}
		if owners := h.tracker.owners.Load(); owners != nil && pod.Name != "" {
			pod.UID = (*owners)[key]
		}
		if card := limits.Hold(key).Card; !running[use{card, limits[key].Namespace, pod.Name}] {
			all = append(all, node.Holder{Namespace: limits[key].Namespace, Pod: pod, Holdings: []grant.Holding{{Device: card}}})
		}
	}
	return all, err
}
