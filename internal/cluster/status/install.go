package status

import (
	"cmp"
	"context"
	"maps"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

// readInstall learns the chart's values from its DeviceClasses. It comes first, since nodes are reduced as they arrive.
func (inv *inventory) readInstall(ctx context.Context, options Options) error {
	classes := map[string]*resourceapi.DeviceClass{}
	const what = "DeviceClasses, which tell the resource names and shares"
	source := readiness.Select[*resourceapi.DeviceClass](what, inv.sources.Client.ResourceV1().DeviceClasses(), "", "")
	_, err := source.Each(ctx, func(class *resourceapi.DeviceClass) { classes[class.Name] = class })
	switch {
	case err == nil:
		inv.classes, inv.selected = classes, filtersOf(classes, inv.sources.Driver.Name)
	case apierrors.IsNotFound(err):
		// readSlices tells what is wrong with such a cluster.
	case inv.optional(err) != nil:
		return err
	}

	install, driver := api.InstallOf(inv.classes), &inv.sources.Driver
	inv.rule = install.Rule
	if !options.KeepShares {
		driver.Shares = install.Shares
	}
	neuron := install.Resources[api.Neuron]
	if !options.KeepResources {
		driver.Resources = slices.DeleteFunc(slices.Sorted(maps.Values(install.Resources)), func(name string) bool { return name == neuron })
	}
	inv.resources = map[string]api.Class{}
	if neuron != "" {
		inv.resources[neuron] = api.Neuron
	}
	for _, name := range driver.Resources {
		inv.resources[name] = cmp.Or(install.Resources.Class(name), api.Defaults().Class(name))
	}
	return nil
}
