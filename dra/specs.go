package dra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/inventory"
	"github.com/fabricwire/fabricwire/nri"
)

// CDI names are DRIVER/claim=UID_REQUEST_DEVICE and, as the kubelet plugin
// library has it, DRIVER/metadata=UID_REQUEST. The kubelet replays them at every
// container restart, so they hold nothing that can change.

func (l layout) claimKind() string           { return l.driver + "/claim" }
func (l layout) metadataKind() string        { return l.driver + "/metadata" }
func (l layout) claimPrefix() string         { return l.driver + "_claim_" }
func (l layout) metadataPrefix() string      { return l.driver + "_metadata_" }
func (l layout) claimSpec(uid string) string { return l.claimPrefix() + uid + ".json" }

func entryName(g *grant.Grant, h grant.Holding) string {
	return g.UID + "_" + h.BaseRequest() + "_" + h.Device
}

// parseName returns the claim and request behind one of this driver's CDI names.
func (l layout) parseName(name string) (uid, request string, ours bool) {
	kind, entry, _ := strings.Cut(name, "=")
	fields := strings.Split(entry, "_")
	if kind != l.claimKind() && kind != l.metadataKind() || len(fields) < 2 {
		return "", "", false
	}
	return fields[0], fields[1], true
}

// ownerOf returns the UID of the claim that a file in the CDI directory is for, or "".
func (l layout) ownerOf(file string) string {
	for _, prefix := range []string{l.claimPrefix(), l.metadataPrefix()} {
		if rest, ours := strings.CutPrefix(file, prefix); ours {
			uid, _, _ := strings.Cut(strings.TrimSuffix(rest, ".json"), "_")
			return uid
		}
	}
	return ""
}

// specs derives a claim's files. A device that has gone is left out, so that a
// container which names it fails to start rather than get another card.
func (l layout) specs(g *grant.Grant, host device.Snapshot) (cdi.Files, error) {
	files := cdi.Files{}
	entries := map[string]cdi.Edits{}
	for _, h := range g.Holdings {
		if edits, err := h.Edits(host); err == nil && !g.ViaNRI {
			entries[entryName(g, h)] = edits
		}
	}
	var err error
	if len(entries) > 0 {
		if files[l.claimSpec(g.UID)], err = cdi.NewSpec(l.claimKind(), entries); err != nil {
			return nil, err
		}
	}
	for _, request := range g.Requests() {
		name := g.UID + "_" + request
		entry := map[string]cdi.Edits{name: {Mounts: []cdi.Mount{l.metadataMount(g, request)}}}
		if files[l.metadataPrefix()+name+".json"], err = cdi.NewSpec(l.metadataKind(), entry); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// syncSpecs makes the CDI directory equal to what the grants and the hardware call for.
func (d *Driver) syncSpecs() error {
	return d.store.With(func(ledger *grant.Ledger) error {
		host, want := d.inventory.Current().Host, cdi.Files{}
		var errs []error
		for _, g := range ledger.All() {
			files, err := d.layout.specs(g, host)
			maps.Copy(want, files)
			errs = append(errs, err)
		}
		return errors.Join(append(errs, cdi.Dir(d.layout.cdiDir).Sync(want, d.layout.claimPrefix(), d.layout.metadataPrefix()))...)
	})
}

func (d *Driver) keepSpecs(ctx context.Context) error {
	d.inventory.KeepSpecs(ctx, inventory.Specs{
		Dir: d.layout.cdiDir, Sync: d.syncSpecs, Synced: d.warnHolders,
		InUse: func(file string) bool { return d.granted(d.layout.ownerOf(file)) },
	})
	return nil
}

func (d *Driver) granted(uid string) (found bool) {
	if uid != "" {
		_ = d.store.With(func(ledger *grant.Ledger) error {
			found = ledger.Get(uid) != nil
			return nil
		})
	}
	return found
}

// grants returns what is granted now, or nothing if the store cannot be read.
func (d *Driver) grants() (all []*grant.Grant) {
	_ = d.store.With(func(ledger *grant.Ledger) error {
		all = ledger.All()
		return nil
	})
	return all
}

// warnHolders tells pods whose device went or was renumbered. A running
// container keeps the nodes that it started with.
func (d *Driver) warnHolders(before, now device.Snapshot) {
	for _, g := range d.grants() {
		for _, h := range g.Holdings {
			was, had := before.Find(h.Device)
			is, has := now.Find(h.Device)
			switch {
			case had && !has:
				_, err := h.Edits(now)
				d.events.WarnPods(g.Namespace, d.usersOf(g), nri.DeviceChanged, fmt.Sprintf("claim %s: %v; containers that name it cannot start until it is back", g, err))
			case has && !slices.Equal(was.Nodes, is.Nodes):
				d.events.WarnPods(g.Namespace, d.usersOf(g), nri.DeviceChanged,
					fmt.Sprintf("claim %s: device %s is now %s; restart containers that started before this", g, h.Device, is.Nodes[0]))
			}
		}
	}
}
