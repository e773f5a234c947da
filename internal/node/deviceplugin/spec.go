package deviceplugin

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/inventory"
	"github.com/fabricwire/fabricwire/internal/node/rival"
)

// One spec holds every usable device under its name, whoever has it. After a
// reboot the kubelet replays names without asking the plugin.
const (
	cdiKind  = "fabricwire.io/plugin"
	specFile = "fabricwire.io_plugin.json"
)

// HasRun reports whether a plugin has left its spec in a CDI directory.
func HasRun(cdiDir string) bool {
	_, err := os.Stat(filepath.Join(cdiDir, specFile))
	return !errors.Is(err, fs.ErrNotExist)
}

func (p *Plugin) termsOf(d device.Device) grant.Terms {
	return p.options.Terms[api.ClassOf(d.Type)]
}

// syncSpec leaves out a device that has gone, so that a container which names it
// fails to start rather than get another card.
func (p *Plugin) syncSpec() error {
	p.specMu.Lock()
	defer p.specMu.Unlock()
	if p.ctx.Err() != nil {
		return errors.New("the plugin is stopping")
	}
	host, entries, files := p.agent.Inventory.Current().Host, map[string]cdi.Edits{}, cdi.Files{}
	for _, d := range host.Devices {
		entries[d.Name] = grant.Edits(host, d, p.termsOf(d))
	}
	if len(entries) > 0 {
		var err error
		if files[specFile], err = cdi.NewSpec(cdiKind, entries); err != nil {
			return err
		}
	}
	return cdi.Dir(p.options.CDIDir).Sync(files, specFile)
}

func (p *Plugin) keepSpec(ctx context.Context) error {
	p.agent.Inventory.KeepSpecs(ctx, inventory.Specs{
		Dir: p.options.CDIDir, Sync: p.syncSpec, Synced: p.warnHolders,
		InUse: func(file string) bool { return file == specFile },
	})
	return nil
}

// retire stops the plugin and deletes its spec once nothing can name that.
func (p *Plugin) retire(ctx context.Context) error {
	ours := func(h rival.Holder) bool { return h.Resource != "" && h.Class != api.Neuron }
	for {
		changed := p.agent.Inventory.Changed.Wait()
		// A holder counts even while its device is away.
		if c := p.agent.Rivals.Conflicts(); len(c.Findings(p.agent.Inventory.Current().Host)) == 0 && !slices.ContainsFunc(c.Holders, ours) {
			break
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		}
	}
	klog.FromContext(ctx).Info("No pod holds a device from the device plugin any more")
	p.specMu.Lock()
	defer p.specMu.Unlock()
	err := cdi.Dir(p.options.CDIDir).Remove(specFile)
	p.agent.Stop(err)
	return nil
}
