package dra

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/nri"
)

// holders is the [nri.Source] for claims.
type holders struct{ *Driver }

// claimRef is a container's use of a claim, known by UID or else by name.
type claimRef struct {
	uid, name string
	// request is empty for all of the claim's requests.
	request string
}

func (r claimRef) matches(g *grant.Grant, namespace string) bool {
	return g.Namespace == namespace && (g.UID == r.uid || g.Name == r.name)
}

// Edits touches neither files nor the API for a container without claims.
func (s holders) Edits(ctx context.Context, c nri.Container) (cdi.Edits, error) {
	refs, err := s.claimsOf(ctx, c)
	if err != nil || len(refs) == 0 {
		return cdi.Edits{}, err
	}
	var grants []*grant.Grant
	damaged := false
	err = s.store.With(func(ledger *grant.Ledger) error {
		grants, damaged = ledger.All(), len(ledger.Damaged()) > 0
		return nil
	})
	if err != nil {
		return cdi.Edits{}, err
	}
	var all []cdi.Edits
	viaNRI := true
	for _, ref := range refs {
		g := grantOf(grants, ref, c)
		switch {
		case g != nil:
			edits, err := s.requestEdits(g, ref.request, c)
			if err != nil {
				return cdi.Edits{}, fmt.Errorf("claim %s: %w", g, err)
			}
			all, viaNRI = append(all, edits...), viaNRI && g.ViaNRI
		case damaged:
			return cdi.Edits{}, errors.New("claim state on this node is damaged, and is rebuilt once the API server answers")
		case ref.uid != "":
			return cdi.Edits{}, fmt.Errorf("the claim with uid %s is not prepared on this node; delete the pod", ref.uid)
		}
		// A claim known only by name may be another driver's.
	}
	edits := grant.Merge(all...)
	edits.ViaNRI = viaNRI
	edits.Memlock = s.memlock.Limit(c, edits.Memlock)
	return edits, nil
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

func (d *Driver) requestEdits(g *grant.Grant, request string, c nri.Container) ([]cdi.Edits, error) {
	host := d.inventory.Current().Host
	var all []cdi.Edits
	for _, h := range g.Holdings {
		if request != "" && h.BaseRequest() != request {
			continue
		}
		edits, err := h.Edits(host)
		if err != nil {
			return nil, err
		}
		// This is the last moment at which a stale number can be caught.
		dev, _ := host.Find(h.Device)
		if !d.options.Host.Current(dev) {
			return nil, fmt.Errorf("device %s has just changed; the kubelet will retry", h.Device)
		}
		// A second pod on a prepared claim never passes through Prepare.
		if host.ExclusiveNetns && !c.HostNetwork && dev.Type != device.Neuron {
			return nil, grant.ErrExclusiveNetns
		}
		all = append(all, edits)
	}
	for _, name := range g.Requests() {
		if request != "" && name != request {
			continue
		}
		// The library carries on if it cannot write the file.
		if mount := d.layout.metadataMount(g, name); exists(mount.HostPath) {
			all = append(all, cdi.Edits{Mounts: []cdi.Mount{mount}})
		}
	}
	return all, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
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
	containers, _ := d.running()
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

func (d *Driver) running() ([]nri.Container, bool) {
	if d.runtime == nil {
		return nil, false
	}
	return d.runtime.Running()
}

// Adjusted checks that the runtime could set the limit.
func (s holders) Adjusted(c nri.Container, memlock uint64) { s.memlock.Verify(s.ctx, c, memlock) }

// Warn raises an Event on the container's pod.
func (s holders) Warn(c nri.Container, reason, message string) {
	s.events.WarnContainer(c, reason, message)
}
