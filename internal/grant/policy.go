package grant

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/json"

	"github.com/fabricwire/fabricwire/cdi"
)

const (
	configVersion = "fabricwire.io/v1alpha1"
	configKind    = "DeviceConfig"
)

// Config is the DeviceConfig of a class or a claim. A nil field is not set.
type Config struct {
	APIVersion    string    `json:"apiVersion"`
	Kind          string    `json:"kind"`
	Memlock       *Memlock  `json:"memlock"`
	MountProfiles *[]string `json:"mountProfiles"`
	UMAD          *bool     `json:"umad"`
}

// ParseConfig decodes opaque parameters strictly.
func ParseConfig(data []byte) (Config, error) {
	var c Config
	unknown, err := json.UnmarshalStrict(data, &c)
	switch {
	case err != nil:
		return c, fmt.Errorf("bad DeviceConfig: %w", err)
	case c.APIVersion != configVersion || c.Kind != configKind:
		return c, fmt.Errorf("parameters have apiVersion %q and kind %q; use %s and %s", c.APIVersion, c.Kind, configVersion, configKind)
	case len(unknown) > 0:
		return c, fmt.Errorf("bad DeviceConfig: %w; its fields are memlock, mountProfiles and umad", errors.Join(unknown...))
	}
	return c, nil
}

// Overlay returns c with the fields that later sets replaced.
func (c Config) Overlay(later Config) Config {
	c.Memlock = cmp.Or(later.Memlock, c.Memlock)
	c.MountProfiles = cmp.Or(later.MountProfiles, c.MountProfiles)
	c.UMAD = cmp.Or(later.UMAD, c.UMAD)
	return c
}

// Policy is what the node's administrator has set.
type Policy struct {
	// Memlock applies to a class that sets none.
	Memlock  Memlock
	Profiles map[string][]cdi.Mount
}

// Terms settles a request's terms. What the class sets is both the default and
// the most that the claim may ask for.
func (p Policy) Terms(class, claim Config) (Terms, error) {
	ceiling := Config{Memlock: &p.Memlock, MountProfiles: &[]string{}, UMAD: new(false)}.Overlay(class)
	chosen := ceiling.Overlay(claim)
	// The runtime's own limit can be anything.
	unbounded := *chosen.Memlock == Inherit && *ceiling.Memlock != Inherit && *ceiling.Memlock != Unlimited
	if *chosen.Memlock > *ceiling.Memlock || unbounded {
		return Terms{}, fmt.Errorf("memlock %s is above its class's limit, %s; ask for a size within it, or use another class", chosen.Memlock, ceiling.Memlock)
	}
	if *chosen.UMAD && !*ceiling.UMAD {
		return Terms{}, errors.New("only a DeviceClass may turn on umad; remove it from the claim and use a class that has it")
	}
	terms := Terms{Memlock: *chosen.Memlock, UMAD: *chosen.UMAD}
	for _, name := range *chosen.MountProfiles {
		mounts, defined := p.Profiles[name]
		if !defined {
			return Terms{}, fmt.Errorf("unknown mount profile %q; this node defines %s", name, listOf(slices.Sorted(maps.Keys(p.Profiles))))
		}
		if !slices.Contains(*ceiling.MountProfiles, name) {
			return Terms{}, fmt.Errorf("mount profile %q is not allowed by its class, which lists %s", name, listOf(*ceiling.MountProfiles))
		}
		terms.Mounts = Merge(cdi.Edits{Mounts: terms.Mounts}, cdi.Edits{Mounts: mounts}).Mounts
	}
	return terms, nil
}

func listOf(names []string) string { return cmp.Or(strings.Join(names, ", "), "none") }
