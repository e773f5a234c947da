package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/nri"
)

// holders works out which containers and pods use which claims.
type holders struct {
	env    *node.Env
	layout layout
	pods   *podCache
}

// claimRef is a container's use of a claim, known by UID or else by name.
type claimRef struct {
	uid, name string
	// request is empty for all of the claim's requests.
	request string
	// byMount is true if only the mount of its metadata shows the use.
	byMount bool
}

func (r claimRef) matches(g *grant.Grant, namespace string) bool {
	return g.Namespace == namespace && (g.UID == r.uid || g.Name == r.name)
}

// granted is the ledger's claims at one moment.
type granted struct {
	grants []*grant.Grant
	// damaged is true if some claim is missing from grants.
	damaged bool
}

func (h *holders) granted(ctx context.Context) (granted, error) {
	return grant.Read(ctx, h.env.Ledger, func(l *grant.Ledger) granted { return granted{l.All(), len(l.Damaged()) > 0} })
}

// Allotment implements [node.Allocator]. It touches neither files nor the API for a container that is known to have no claim.
func (h *holders) Allotment(ctx context.Context, c nri.Container) (node.Allotment, error) {
	refs, err := h.claimsOf(ctx, c)
	if err != nil || len(refs) == 0 {
		return node.Allotment{}, err
	}
	now, err := h.granted(ctx)
	if err != nil {
		return node.Allotment{}, err
	}
	allotment := node.Allotment{ViaNRI: true}
	for _, ref := range refs {
		g := grantOf(now.grants, ref, c)
		switch {
		case g != nil:
			allotment.Holdings = append(allotment.Holdings, h.requested(g, ref.request)...)
			allotment.ViaNRI = allotment.ViaNRI && g.ViaNRI
			allotment.Unproven = allotment.Unproven || ref.byMount && !preparedFor(g, c.PodUID)
		case now.damaged:
			return node.Allotment{}, grant.ErrDamaged
		case ref.uid != "":
			return node.Allotment{}, fmt.Errorf("the claim with uid %s is not prepared on this node; delete the pod", ref.uid)
		}
		// A claim known only by name may be another driver's.
	}
	return allotment, nil
}

// requested returns the holdings of one request of a claim, or of all if request
// is empty. A request's first device brings its metadata file.
func (h *holders) requested(g *grant.Grant, request string) []grant.Holding {
	var holdings []grant.Holding
	seen := map[string]bool{}
	for _, held := range g.Holdings {
		name := held.BaseRequest()
		if request != "" && name != request {
			continue
		}
		if !seen[name] {
			seen[name] = true
			held.Mounts = append(slices.Clone(held.Mounts), h.layout.metadataMount(g, name))
		}
		holdings = append(holdings, held)
	}
	return holdings
}

// grantOf finds ref's grant. A name fits two if the kubelet forgot a claim that
// was then made again; the live one is the one prepared for this pod.
func grantOf(grants []*grant.Grant, ref claimRef, c nri.Container) *grant.Grant {
	var found []*grant.Grant
	for _, g := range grants {
		if !ref.matches(g, c.Namespace) {
			continue
		}
		if preparedFor(g, c.PodUID) {
			return g
		}
		found = append(found, g)
	}
	if len(found) == 1 {
		return found[0]
	}
	return nil
}

func preparedFor(g *grant.Grant, podUID string) bool {
	return slices.ContainsFunc(g.Pods, func(p grant.Pod) bool { return p.UID == podUID })
}

// claimsOf goes by what CDI has given the container. Only under NRI injection does it ask the pod's spec.
func (h *holders) claimsOf(ctx context.Context, c nri.Container) ([]claimRef, error) {
	refs := h.namedClaims(c)
	if len(refs) > 0 || c.Static {
		return refs, nil
	}
	if !h.env.InjectNRI {
		return nil, h.checkDelivered(ctx, c)
	}
	if pod := h.pods.cached(c.PodUID); pod != nil {
		return containerClaims(pod, c.Name), nil
	}
	// The ledger can rule the pod out, but only if all of it can be read.
	now, ledgerErr := h.granted(ctx)
	unsure := ledgerErr != nil || now.damaged
	if !unsure && !slices.ContainsFunc(now.grants, func(g *grant.Grant) bool { return g.Namespace == c.Namespace }) {
		return nil, nil
	}
	pod, err := h.pods.fetch(ctx, c)
	if pod != nil {
		return containerClaims(pod, c.Name), nil
	}
	// Other pods must start even while the API server is away; it may be one of them.
	needsNRI := unsure || slices.ContainsFunc(now.grants, func(g *grant.Grant) bool { return g.ViaNRI && preparedFor(g, c.PodUID) })
	if err != nil && needsNRI {
		return nil, fmt.Errorf("cannot tell which devices container %s is due: %w", c.Name, errors.Join(ledgerErr, err))
	}
	return nil, nil
}

// checkDelivered holds back the containers of a claim's pod while CDI is off, when none can be told from a holder.
func (h *holders) checkDelivered(ctx context.Context, c nri.Container) error {
	fault := h.env.State().Delivery.Err()
	if fault == nil {
		return nil
	}
	// An unreadable ledger must not stop every pod on the node.
	now, _ := h.granted(ctx)
	if slices.ContainsFunc(now.grants, func(g *grant.Grant) bool { return preparedFor(g, c.PodUID) }) {
		return fault
	}
	return nil
}

// namedClaims reads the container's CDI names or, where the runtime hides those, the metadata files that they mount.
func (h *holders) namedClaims(c nri.Container) []claimRef {
	var refs []claimRef
	add := func(entry string, byMount bool) {
		uid, request, ours := parseEntry(entry)
		if ref := (claimRef{uid: uid, request: request, byMount: byMount}); ours && !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	for _, name := range c.CDINames {
		if entry, ours := strings.CutPrefix(name, h.layout.claimKind()+"="); ours {
			add(entry, false)
		}
	}
	if h.env.InjectNRI {
		// The mount may be all that CDI has given, so it would pass for forged. The pod's spec tells.
		return refs
	}
	for _, source := range c.MountSources {
		if file, ours := strings.CutPrefix(source, h.layout.metadataDir()+"/"); ours {
			add(strings.TrimSuffix(file, ".json"), true)
		}
	}
	return refs
}

// Holders implements [node.Allocator].
func (h *holders) Holders(ctx context.Context) ([]node.Holder, error) {
	now, err := h.granted(ctx)
	var all []node.Holder
	for _, g := range now.grants {
		for _, pod := range h.currentUsers(g) {
			all = append(all, node.Holder{Namespace: g.Namespace, Pod: pod, Claim: g.Name, Holdings: g.Holdings})
		}
	}
	return all, err
}

// currentUsers leaves out the pods that a claim has outlived, if the runtime shows which.
func (h *holders) currentUsers(g *grant.Grant) []grant.Pod {
	pods := h.usersOf(g)
	containers, _ := h.env.Runtime.Running()
	running := slices.DeleteFunc(slices.Clone(pods), func(pod grant.Pod) bool {
		return !slices.ContainsFunc(containers, func(c nri.Container) bool { return c.PodUID == pod.UID })
	})
	switch {
	case len(running) > 0:
		return running
	case len(pods) > 0:
		return pods
	}
	return []grant.Pod{{}} // held, by a pod that is not known
}

// usersOf returns the pods that a claim was prepared for, and those that are
// known to have joined since.
func (h *holders) usersOf(g *grant.Grant) []grant.Pod {
	pods := slices.Clone(g.Pods)
	containers, _ := h.env.Runtime.Running()
	for _, c := range containers {
		pod := grant.Pod{Name: c.PodName, UID: c.PodUID}
		if h.holds(c, g) && !slices.Contains(pods, pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// holds errs on the side of yes: every container of a pod that g was prepared for counts.
func (h *holders) holds(c nri.Container, g *grant.Grant) bool {
	refs := h.namedClaims(c)
	if len(refs) == 0 && h.env.InjectNRI {
		if pod := h.pods.cached(c.PodUID); pod != nil {
			refs = containerClaims(pod, c.Name)
		}
	}
	return preparedFor(g, c.PodUID) || slices.ContainsFunc(refs, func(ref claimRef) bool { return ref.matches(g, c.Namespace) })
}
