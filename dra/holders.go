package dra

import (
	"context"
	"fmt"
	"slices"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/nri"
)

// claimRef is a container's use of a claim, known by UID or else by name.
type claimRef struct {
	uid, name string
	// request is empty for all of the claim's requests.
	request string
}

func (r claimRef) matches(g *grant.Grant, namespace string) bool {
	return g.Namespace == namespace && (g.UID == r.uid || g.Name == r.name)
}

// due touches neither files nor the API for a container that is known to have no claim.
func (d *Driver) due(ctx context.Context, c nri.Container) (nri.Due, error) {
	refs, err := d.claimsOf(ctx, c)
	if err != nil || len(refs) == 0 {
		return nri.Due{}, err
	}
	var grants []*grant.Grant
	damaged := false
	err = d.store.With(func(ledger *grant.Ledger) error {
		grants, damaged = ledger.All(), len(ledger.Damaged()) > 0
		return nil
	})
	if err != nil {
		return nri.Due{}, err
	}
	due := nri.Due{ViaNRI: true}
	for _, ref := range refs {
		g := grantOf(grants, ref, c)
		switch {
		case g != nil:
			edits, err := d.requestEdits(g, ref.request, c)
			if err != nil {
				return nri.Due{}, fmt.Errorf("claim %s: %w", g, err)
			}
			due = nri.Due{Edits: grant.Merge(due.Edits, edits), ViaNRI: due.ViaNRI && g.ViaNRI}
		case damaged:
			return nri.Due{}, errDamaged
		case ref.uid != "":
			return nri.Due{}, fmt.Errorf("the claim with uid %s is not prepared on this node; delete the pod", ref.uid)
		}
		// A claim known only by name may be another driver's.
	}
	return due, nil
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

// requestEdits covers one request of a claim, or all of them if request is empty.
func (d *Driver) requestEdits(g *grant.Grant, request string, c nri.Container) (cdi.Edits, error) {
	other := func(name string) bool { return request != "" && name != request }
	edits, err := d.agent.EditsNow(c, slices.DeleteFunc(slices.Clone(g.Holdings), func(h grant.Holding) bool { return other(h.BaseRequest()) }))
	for _, name := range slices.DeleteFunc(g.Requests(), other) {
		edits.Mounts = append(edits.Mounts, d.layout.metadataMount(g, name))
	}
	return edits, err
}

// claimsOf prefers the runtime's CDI names. Without them it asks the pod's spec.
func (d *Driver) claimsOf(ctx context.Context, c nri.Container) ([]claimRef, error) {
	if refs := d.namedClaims(c); len(refs) > 0 || c.CDINamesKnown && !d.options.InjectNRI {
		return refs, nil
	}
	if pod := d.pods.cached(c.PodUID); pod != nil {
		return containerClaims(pod, c.Name), nil
	}
	grants := slices.DeleteFunc(d.grants(), func(g *grant.Grant) bool { return g.Namespace != c.Namespace })
	if len(grants) == 0 {
		return nil, nil
	}
	pod, err := d.pods.fetch(ctx, c)
	if pod != nil {
		return containerClaims(pod, c.Name), nil
	}
	// Other pods must start even while the API server is away; it may be one of them.
	if err != nil && slices.ContainsFunc(grants, func(g *grant.Grant) bool { return g.ViaNRI && preparedFor(g, c.PodUID) }) {
		return nil, fmt.Errorf("cannot tell which devices container %s is due: %w", c.Name, err)
	}
	return nil, nil
}

func (d *Driver) namedClaims(c nri.Container) []claimRef {
	var refs []claimRef
	for _, name := range c.CDINames {
		uid, request, ours := d.layout.parseName(name)
		if ref := (claimRef{uid: uid, request: request}); ours && !slices.Contains(refs, ref) {
			refs = append(refs, ref)
		}
	}
	return refs
}

// usersOf returns the pods that a claim was prepared for, and those that are
// known to have joined since.
func (d *Driver) usersOf(g *grant.Grant) []grant.Pod {
	pods := slices.Clone(g.Pods)
	containers, _ := d.agent.Running()
	for _, c := range containers {
		if pod := (grant.Pod{Name: c.PodName, UID: c.PodUID}); d.holds(c, g) && !slices.Contains(pods, pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// holds errs on the side of yes: every container of a pod that g was prepared for counts.
func (d *Driver) holds(c nri.Container, g *grant.Grant) bool {
	refs := d.namedClaims(c)
	if len(refs) == 0 && !c.CDINamesKnown {
		if pod := d.pods.cached(c.PodUID); pod != nil {
			refs = containerClaims(pod, c.Name)
		}
	}
	return preparedFor(g, c.PodUID) || slices.ContainsFunc(refs, func(ref claimRef) bool { return ref.matches(g, c.Namespace) })
}
