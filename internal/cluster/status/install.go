package status

import (
	"context"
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
	inv.resources = map[string]api.Pool{}
	for _, pool := range install.Pools() {
		if pool.Resource != "" && (isNeuron(pool) || !options.KeepResources || slices.Contains(driver.Resources, pool.Resource)) {
			inv.resources[pool.Resource] = pool
		}
	}
	for _, name := range driver.Resources {
		if _, known := inv.resources[name]; !known && options.KeepResources {
			inv.resources[name] = api.Pool{Name: string(api.Defaults().Class(name)), Resource: name}
		}
	}

	driver.Resources, driver.ResourceShares = nil, map[string]int{}
	for name, pool := range inv.resources {
		if isNeuron(pool) {
			continue
		}
		if pool.Name == "" || pool.IsDefault() {
			pool.Shares = max(driver.Shares, 1)
			inv.resources[name] = pool
		}
		counted, perCard := pool.Counted()
		driver.Resources, driver.ResourceShares[counted] = append(driver.Resources, counted), perCard
	}
	return nil
}

func isNeuron(pool api.Pool) bool { return pool.Name == string(api.Neuron) }
