package grant

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/host/configfile"
)

type profilesFile struct {
	Profiles map[string]profile `yaml:"profiles"`
}

type profile struct {
	Mounts []profileMount `yaml:"mounts"`
}

type profileMount struct {
	HostPath      string `yaml:"hostPath"`
	ContainerPath string `yaml:"containerPath"`
	Writable      bool   `yaml:"writable"`
}

// ReadProfiles reads the administrator's mount profiles from YAML or JSON.
func ReadProfiles(file string) (map[string][]cdi.Mount, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, fmt.Errorf("read mount profiles: %w", err)
	}
	defer func() { _ = f.Close() }()
	profiles, err := parseProfiles(f)
	if err != nil {
		return nil, fmt.Errorf("read mount profiles %s: %w", file, err)
	}
	return profiles, nil
}

func parseProfiles(r io.Reader) (map[string][]cdi.Mount, error) {
	profiles := map[string][]cdi.Mount{}
	err := configfile.Each(r, func(document profilesFile) (err error) {
		for name, p := range document.Profiles {
			if _, twice := profiles[name]; twice {
				return fmt.Errorf("profile %q is defined twice", name)
			}
			if profiles[name], err = p.mounts(); err != nil {
				return fmt.Errorf("profile %q: %w", name, err)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return profiles, nil
}

func (p profile) mounts() ([]cdi.Mount, error) {
	if len(p.Mounts) == 0 {
		return nil, errors.New("it has no mounts")
	}
	var mounts []cdi.Mount
	taken := map[string]bool{}
	for _, m := range p.Mounts {
		host, container := m.HostPath, cmp.Or(m.ContainerPath, m.HostPath)
		switch {
		case !path.IsAbs(host) || strings.Contains(host, "\x00"):
			return nil, fmt.Errorf("hostPath %q is not an absolute path", host)
		case !path.IsAbs(container) || strings.Contains(container, "\x00") || path.Clean(container) == "/":
			return nil, fmt.Errorf("containerPath %q is not an absolute path below /", container)
		case taken[path.Clean(container)]:
			return nil, fmt.Errorf("two mounts have containerPath %q", container)
		}
		taken[path.Clean(container)] = true
		mounts = append(mounts, cdi.Mount{HostPath: path.Clean(host), ContainerPath: path.Clean(container), Writable: m.Writable})
	}
	return mounts, nil
}
