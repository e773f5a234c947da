package deviceplugin

import (
	"context"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
)

// One spec holds every device that is served or still held under its name, whoever has it. After a
// reboot the kubelet replays names without asking the plugin.
const (
	cdiKind  = "fabricwire.io/plugin"
	specName = "fabricwire.io_plugin.json"
)

// specFile keeps that spec, for as long as the node serves limits or has a holder of one.
type specFile struct{ env *node.Env }

// SyncFiles implements [node.Allocator].
func (f *specFile) SyncFiles(ctx context.Context) error { return f.env.Ledger.With(ctx, f.sync) }

// WantsSpec implements [node.Allocator].
func (f *specFile) WantsSpec(_ context.Context, file string) bool { return file == specName }

// sync leaves out a device that has gone, so that a container which names it
// fails to start rather than get another card.
func (f *specFile) sync(ledger *grant.Ledger) error {
	state, entries, files := f.env.State(), map[string]cdi.Edits{}, cdi.Files{}
	limits := ledger.Limits()
	if servesLimits(f.env, state) || state.Mode == "" || state.Predecessor.Limits() || len(limits) > 0 {
		for _, d := range state.Host.Devices {
			if !state.Excludes(d.Name) || limits.Has(d.Name) {
				entries[d.Name] = grant.Edits(state.Host, d, state.LimitTerms(d.Name))
			}
		}
	}
	if len(entries) > 0 {
		var err error
		if files[specName], err = cdi.NewSpec(cdiKind, entries); err != nil {
			return err
		}
		// Where there can be no backstop, the node reports that.
		files[specName].ContainerEdits, _ = f.env.Memlock.Backstop(state.Delivery, f.env.LimitNeeds(state))
	}
	return cdi.Dir(f.env.CDIDir).Sync(files, specName)
}
