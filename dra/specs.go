package dra

import (
	"context"
	"errors"
	"fmt"
	"strings"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/inventory"
	"github.com/fabricwire/fabricwire/nri"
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

// parseName returns the claim and request behind one of this driver's CDI names.
func (l layout) parseName(name string) (uid, request string, ours bool) {
	kind, entry, _ := strings.Cut(name, "=")
	fields := strings.Split(entry, "_")
	if kind != l.claimKind() || len(fields) < 2 {
		return "", "", false
	}
	return fields[0], fields[1], true
}

// spec derives a claim's spec. A device that has gone is left out, so that a
// container which names it fails to start rather than get another card.
func (l layout) spec(g *grant.Grant, host device.Snapshot) (*specs.Spec, error) {
	entries := make(map[string]cdi.Edits, len(g.Holdings)+1)
	for _, h := range g.Holdings {
		if edits, err := h.Edits(host); err == nil && !g.ViaNRI {
			entries[deviceEntry(g, h)] = edits
		}
	}
	for _, request := range g.Requests() {
		entries[requestEntry(g, request)] = cdi.Edits{Mounts: []cdi.Mount{l.metadataMount(g, request)}}
	}
	return cdi.NewSpec(l.claimKind(), entries)
}

// writeFiles puts a claim's metadata in place, and then the spec that mounts it.
func (d *Driver) writeFiles(g *grant.Grant, now inventory.View, isNew bool) error {
	spec, err := d.layout.spec(g, now.Host)
	if err == nil {
		err = d.metadata.write(g, now, isNew)
	}
	if err != nil {
		return err
	}
	return cdi.Dir(d.layout.cdiDir).Write(cdi.Files{d.layout.claimSpec(g.UID): spec})
}

// syncFiles makes specs and metadata equal to what the grants and the hardware call for.
func (d *Driver) syncFiles() error {
	return d.store.With(func(ledger *grant.Ledger) error {
		now, want := d.agent.Inventory.Current(), cdi.Files{}
		var errs []error
		for _, g := range ledger.All() {
			spec, err := d.layout.spec(g, now.Host)
			if err == nil {
				want[d.layout.claimSpec(g.UID)] = spec
			}
			errs = append(errs, err, d.metadata.write(g, now, false))
		}
		return errors.Join(append(errs, cdi.Dir(d.layout.cdiDir).Sync(want, d.layout.claimPrefix()))...)
	})
}

func (d *Driver) keepFiles(ctx context.Context) error {
	d.agent.Inventory.KeepSpecs(ctx, inventory.Specs{
		Dir: d.layout.cdiDir, Sync: d.syncFiles, Synced: d.warnHolders,
		InUse: func(file string) bool {
			uid, ours := strings.CutPrefix(strings.TrimSuffix(file, ".json"), d.layout.claimPrefix())
			return ours && d.grant(uid) != nil
		},
	})
	return nil
}

// grant returns a claim's grant, or nil if it has none or the store cannot be read.
func (d *Driver) grant(uid string) (g *grant.Grant) {
	_ = d.store.With(func(ledger *grant.Ledger) error {
		g = ledger.Get(uid)
		return nil
	})
	return g
}

// grants returns what is granted now, or nothing if the store cannot be read.
func (d *Driver) grants() (all []*grant.Grant) {
	_ = d.store.With(func(ledger *grant.Ledger) error {
		all = ledger.All()
		return nil
	})
	return all
}

func (d *Driver) warnHolders(before, now device.Snapshot) {
	news := grant.Changes(before, now)
	for _, g := range d.grants() {
		for _, h := range g.Holdings {
			if message := news[h.Device]; message != "" {
				d.agent.Events.WarnPods(g.Namespace, d.usersOf(g), nri.DeviceChanged, fmt.Sprintf("claim %s: %s", g, message))
			}
		}
	}
}
