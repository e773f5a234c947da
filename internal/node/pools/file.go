package pools

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/selection"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/configfile"
)

// maxPools bounds the sockets that a node opens, and the work for each change of its State.
const maxPools = 64

// File is the configuration file, which has the form of the chart's values.
type File struct {
	Devices devicesEntry `yaml:"devices"`
	Pools   []poolEntry  `yaml:"pools"`
}

type devicesEntry struct {
	Include     []string      `yaml:"include"`
	Exclude     []string      `yaml:"exclude"`
	ByNodeLabel []choiceEntry `yaml:"byNodeLabel"`
}

type choiceEntry struct {
	NodeSelector map[string]string `yaml:"nodeSelector"`
	Include      []string          `yaml:"include"`
	Exclude      []string          `yaml:"exclude"`
}

type poolEntry struct {
	Name        string `yaml:"name"`
	choiceEntry `yaml:",inline"`
	Resource    string      `yaml:"extendedResourceName"`
	Shares      *int        `yaml:"shares"`
	AllCards    bool        `yaml:"allCards"`
	Config      configEntry `yaml:"config"`
}

type configEntry struct {
	Memlock       string   `yaml:"memlock"`
	MountProfiles []string `yaml:"mountProfiles"`
}

// Read reads a configuration file in YAML or JSON. An empty name stands for an empty file.
func Read(name string) (File, error) {
	if name == "" {
		return File{}, nil
	}
	f, err := os.Open(name)
	if err != nil {
		return File{}, err
	}
	defer func() { _ = f.Close() }()
	return parse(f)
}

func parse(r io.Reader) (file File, err error) {
	err = configfile.Each(r, func(document File) error {
		all, more := &file.Devices, document.Devices
		all.Include, all.Exclude = append(all.Include, more.Include...), append(all.Exclude, more.Exclude...)
		all.ByNodeLabel, file.Pools = append(all.ByNodeLabel, more.ByNodeLabel...), append(file.Pools, document.Pools...)
		return nil
	})
	return file, err
}

// Extend returns the plan, which has only default pools, with the file's choice of cards and its pools.
// Those have no Terms until [File.Settle].
func (f File) Extend(plan Plan) (Plan, error) {
	var err error
	top := choiceEntry{
		Include: append([]string{plan.Cards.Include.String()}, f.Devices.Include...),
		Exclude: append([]string{plan.Cards.Exclude.String()}, f.Devices.Exclude...),
	}
	if plan.Cards, err = top.cards(selection.Filter{}); err != nil {
		return plan, fmt.Errorf("devices: %w", err)
	}
	for i, entry := range f.Devices.ByNodeLabel {
		choice, err := entry.choice(plan.Cards)
		if err == nil && len(choice.Nodes) == 0 {
			err = errors.New("it has no nodeSelector")
		}
		if err != nil {
			return plan, fmt.Errorf("devices.byNodeLabel[%d]: %w", i, err)
		}
		plan.ByLabel = append(plan.ByLabel, choice)
	}
	if len(f.Pools) > maxPools {
		return plan, fmt.Errorf("there are %d pools, and at most %d are allowed", len(f.Pools), maxPools)
	}
	plan.Pools = slices.Clone(plan.Pools)
	for i, entry := range f.Pools {
		pool, err := entry.pool()
		if err == nil {
			err = plan.checkDistinct(pool)
		}
		if err != nil {
			return plan, fmt.Errorf("pool %.80q: %w", entry.Name, err)
		}
		plan.Pools = slices.Insert(plan.Pools, i, pool)
	}
	return plan, nil
}

// Settle gives the file's pools, in the plan that [File.Extend] returned, the terms that a claim without configuration would get.
func (f File) Settle(plan Plan, policy grant.Policy) error {
	for i, entry := range f.Pools {
		var err error
		if plan.Pools[i].Terms, err = entry.Config.terms(policy); err != nil {
			return fmt.Errorf("pool %q: config: %w", entry.Name, err)
		}
	}
	return nil
}

func (e configEntry) terms(policy grant.Policy) (grant.Terms, error) {
	memlock := policy.Memlock
	if e.Memlock != "" {
		if err := memlock.Set(e.Memlock); err != nil {
			return grant.Terms{}, err
		}
	}
	return policy.Terms(grant.Config{Memlock: &memlock, MountProfiles: &e.MountProfiles}, grant.Config{})
}

// cards takes a list that the entry leaves out from fallback. An empty list is not left out.
func (e choiceEntry) cards(fallback selection.Filter) (cards selection.Filter, err error) {
	cards = fallback
	if e.Include != nil {
		if cards.Include, err = selection.Parse(e.Include...); err != nil {
			return cards, fmt.Errorf("include: %w", err)
		}
	}
	if e.Exclude != nil {
		if cards.Exclude, err = selection.Parse(e.Exclude...); err != nil {
			return cards, fmt.Errorf("exclude: %w", err)
		}
	}
	return cards, nil
}

func (e choiceEntry) choice(fallback selection.Filter) (Choice, error) {
	if _, err := labels.ValidatedSelectorFromSet(e.NodeSelector); err != nil {
		return Choice{}, fmt.Errorf("nodeSelector: %w", err)
	}
	cards, err := e.cards(fallback)
	return Choice{Nodes: e.NodeSelector, Cards: cards}, err
}

func (e poolEntry) pool() (pool Pool, err error) {
	pool.Pool = api.Pool{Name: e.Name, Resource: e.Resource, Shares: *cmp.Or(e.Shares, new(1)), AllCards: e.AllCards}
	switch {
	case api.CheckPoolName(e.Name) != nil:
		return pool, api.CheckPoolName(e.Name)
	case pool.Shares < 1 || pool.Shares > api.MaxShares:
		return pool, fmt.Errorf("shares must be from 1 to %d", api.MaxShares)
	case e.AllCards && e.Resource == "":
		return pool, errors.New("allCards needs an extendedResourceName; a claim gets all the cards with allocationMode: All")
	case e.Resource != "" && api.CheckResourceName(e.Resource) != nil:
		return pool, api.CheckResourceName(e.Resource)
	}
	pool.Choice, err = e.choice(selection.Filter{})
	return pool, err
}

func (p Plan) checkDistinct(pool Pool) error {
	resourcesOf := func(pool Pool) []string {
		counted, _ := pool.Counted()
		return []string{pool.Resource, counted}
	}
	for _, other := range p.Pools {
		if other.Name == pool.Name {
			return errors.New("it is defined twice")
		}
		for _, resource := range resourcesOf(pool) {
			if resource != "" && slices.Contains(resourcesOf(other), resource) {
				return fmt.Errorf("the pool %s has the resource %s too; rename one of them, or give that pool none", other.Name, resource)
			}
		}
	}
	return nil
}
