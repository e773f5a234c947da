package dra

import (
	"context"
	"errors"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/delivery"
)

// CDI names are DRIVER/claim=UID_REQUEST_DEVICE for a device, and
// DRIVER/claim=UID_REQUEST for the request's metadata file. The kubelet replays
// them at every container restart, so they hold nothing that can change.

func (l layout) claimKind() string           { return l.driver + "/claim" }
func (l layout) claimPrefix() string         { return l.driver + "_claim_" }
func (l layout) claimSpec(uid string) string { return l.claimPrefix() + uid + ".json" }

func requestEntry(g *grant.Grant, request string) string { return g.UID + "_" + request }

func deviceEntry(g *grant.Grant, h grant.Holding) string {
	return g.UID + "_" + h.BaseRequest() + "_" + h.Device
}

// parseEntry returns the claim and request behind the name of a spec's entry.
func parseEntry(entry string) (uid, request string, valid bool) {
	fields := strings.Split(entry, "_")
	if len(fields) < 2 {
		return "", "", false
	}
	return fields[0], fields[1], true
}

// spec derives a claim's spec. A device that has gone is left out, so that a
// container which names it fails to start rather than get another card.
//
// The devices are there under NRI injection too: a grant that was rebuilt no longer
// says which names the kubelet replays, and an entry that it never names does no harm.
func (l layout) spec(g *grant.Grant, host device.Snapshot) (*specs.Spec, error) {
	entries := make(map[string]cdi.Edits, len(g.Holdings)+1)
	for _, h := range g.Holdings {
		if edits, err := h.Edits(host); err == nil {
			entries[deviceEntry(g, h)] = edits
		}
	}
	for _, request := range g.Requests() {
		entries[requestEntry(g, request)] = cdi.Edits{Mounts: []cdi.Mount{l.metadataMount(g, request)}}
	}
	return cdi.NewSpec(l.claimKind(), entries)
}

// claimFiles keeps each claim's CDI spec and device metadata. Its unexported methods are called under the ledger's lock.
type claimFiles struct {
	env    *node.Env
	layout layout
	// descriptions are by device name, and belong to the ledger's lock.
	descriptions map[string]description
}

// spec adds the backstop. Where there can be none, each prepare says so.
func (f *claimFiles) spec(g *grant.Grant, host device.Snapshot) (*specs.Spec, error) {
	spec, err := f.layout.spec(g, host)
	if err == nil {
		spec.ContainerEdits, _ = f.env.Memlock.Backstop(f.env.State().Delivery, needsOf(g, host))
	}
	return spec, err
}

func needsOf(g *grant.Grant, host device.Snapshot) []delivery.Need {
	needs := make([]delivery.Need, 0, len(g.Holdings))
	for _, h := range g.Holdings {
		if d, found := host.Find(h.Device); found {
			needs = append(needs, delivery.NeedOf(host, d, h.Terms))
		}
	}
	return needs
}

// write puts a claim's metadata in place, and then the spec that mounts it. isNew says that there is no spec yet.
func (f *claimFiles) write(g *grant.Grant, host device.Snapshot, isNew bool) error {
	spec, err := f.spec(g, host)
	if err == nil {
		err = f.writeMetadata(g, host, isNew)
	}
	if err != nil {
		return err
	}
	return cdi.Dir(f.layout.cdiDir).Write(cdi.Files{f.layout.claimSpec(g.UID): spec})
}

// release frees a claim's devices only once no spec grants them.
func (f *claimFiles) release(ledger *grant.Ledger, uid string) error {
	if err := cdi.Dir(f.layout.cdiDir).Remove(f.layout.claimSpec(uid)); err != nil {
		return err
	}
	if err := f.layout.removeMetadataOf(uid, ledger.Get(uid)); err != nil {
		return err
	}
	return ledger.Delete(uid)
}

// SyncFiles implements [node.Allocator].
func (f *claimFiles) SyncFiles(ctx context.Context) error {
	return f.env.Ledger.With(ctx, func(ledger *grant.Ledger) error {
		host, want := f.env.State().Host, cdi.Files{}
		var errs []error
		for _, g := range ledger.All() {
			spec, err := f.spec(g, host)
			if err == nil {
				want[f.layout.claimSpec(g.UID)] = spec
			}
			errs = append(errs, err, f.writeMetadata(g, host, false))
		}
		return errors.Join(append(errs, cdi.Dir(f.layout.cdiDir).Sync(want, f.layout.claimPrefix()))...)
	})
}

// WantsSpec implements [node.Allocator].
func (f *claimFiles) WantsSpec(ctx context.Context, file string) bool {
	uid, ours := strings.CutPrefix(strings.TrimSuffix(file, ".json"), f.layout.claimPrefix())
	if !ours {
		return false
	}
	g, err := grant.Read(ctx, f.env.Ledger, func(l *grant.Ledger) *grant.Grant { return l.Get(uid) })
	return g != nil || err != nil
}
