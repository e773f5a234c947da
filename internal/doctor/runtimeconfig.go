package doctor

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/host/textfile"
)

const (
	configLimit     = 4 << 20
	configFileLimit = 1000

	usualContainerdConfig = "etc/containerd/config.toml"
)

// containerdConfigs are in the order tried. A distribution's own comes first,
// since a containerd that Docker brought may stand beside it.
var containerdConfigs = []string{
	"var/lib/rancher/k3s/agent/etc/containerd/config.toml",
	"var/lib/rancher/rke2/agent/etc/containerd/config.toml",
	"var/snap/microk8s/current/args/containerd.toml",
	"etc/k0s/containerd.toml",
	usualContainerdConfig,
}

// runtimeFile has the keys of a containerd or CRI-O file that matter here. They
// are all that a capture keeps, so a registry's password is never among them.
type runtimeFile struct {
	name string

	Version         int      `toml:"version,omitempty"`
	Imports         []string `toml:"imports,omitempty"`
	DisabledPlugins []string `toml:"disabled_plugins,omitempty"`
	Plugins         struct {
		CRI1 *criSection `toml:"cri,omitempty"`
		CRI2 *criSection `toml:"io.containerd.grpc.v1.cri,omitempty"`
		CRI3 *criSection `toml:"io.containerd.cri.v1.runtime,omitempty"`
		NRI  *nriSection `toml:"io.containerd.nri.v1.nri,omitempty"`
	} `toml:"plugins,omitempty"`

	CRIO struct {
		Runtime struct {
			SpecDirs *[]string `toml:"cdi_spec_dirs,omitempty"`
			Ulimits  *[]string `toml:"default_ulimits,omitempty"`
		} `toml:"runtime,omitempty"`
		NRI struct {
			Enable             *bool   `toml:"enable_nri,omitempty"`
			Listen             *string `toml:"nri_listen,omitempty"`
			DisableConnections *bool   `toml:"nri_disable_connections,omitempty"`
		} `toml:"nri,omitempty"`
	} `toml:"crio,omitempty"`
}

type criSection struct {
	EnableCDI *bool     `toml:"enable_cdi,omitempty"`
	SpecDirs  *[]string `toml:"cdi_spec_dirs,omitempty"`
	Handlers  struct {
		Default *string            `toml:"default_runtime_name,omitempty"`
		ByName  map[string]handler `toml:"runtimes,omitempty"`
	} `toml:"containerd,omitempty"`
}

type handler struct {
	BaseSpec string `toml:"base_runtime_spec,omitempty"`
}

type nriSection struct {
	Disable            *bool   `toml:"disable,omitempty"`
	Socket             *string `toml:"socket_path,omitempty"`
	DisableConnections *bool   `toml:"disable_connections,omitempty"`
	Validator          struct {
		Enable   *bool     `toml:"enable,omitempty"`
		Required *[]string `toml:"required_plugins,omitempty"`
	} `toml:"default_validator,omitempty"`
}

// configError is a file that the runtime would refuse. It leaves out the parser's
// message, which could quote a password from the file.
type configError struct {
	name string
	line int
}

func (e *configError) Error() string { return fmt.Sprintf("/%s:%d is not valid", e.name, e.line) }

func parseRuntimeFile(name string, data []byte) (runtimeFile, error) {
	file := runtimeFile{name: name}
	err := toml.NewDecoder(textfile.NewReader(bytes.NewReader(data))).Decode(&file)
	// TOML must be UTF-8, so a runtime refuses a file in UTF-16 however sound its text is.
	if err == nil && utf8.Valid(data) {
		return file, nil
	}
	line := 1
	if decodeError, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ = decodeError.Position()
	}
	return file, &configError{name, line}
}

func readRuntimeFile(fsys fs.FS, name string) (runtimeFile, error) {
	data, err := hostfs.Bytes(fsys, name, configLimit)
	if err != nil {
		return runtimeFile{}, &fs.PathError{Op: "read", Path: name, Err: cause(err)}
	}
	return parseRuntimeFile(name, data)
}

// containerdFiles returns the main file and its imports, in the order in which
// containerd merges them. It reads no drop-in that no file imports.
func containerdFiles(fsys fs.FS, main string) ([]runtimeFile, error) {
	var files []runtimeFile
	seen := map[string]bool{main: true}
	for pending := []string{main}; len(pending) > 0; pending = pending[1:] {
		file, err := readRuntimeFile(fsys, pending[0])
		if err != nil {
			return nil, err
		}
		files = append(files, file)
		for _, pattern := range file.Imports {
			if !path.IsAbs(pattern) {
				pattern = path.Join(path.Dir(file.name), pattern)
			}
			names, err := expandImport(fsys, nodefs.Name(pattern))
			if err != nil {
				return nil, err
			}
			for _, name := range names {
				if !seen[name] {
					seen[name], pending = true, append(pending, name)
				}
			}
			if len(seen) > configFileLimit {
				return nil, &fs.PathError{Op: "read", Path: main, Err: fmt.Errorf("it imports over %d files", configFileLimit)}
			}
		}
	}
	return files, nil
}

func expandImport(fsys fs.FS, pattern string) ([]string, error) {
	if !strings.Contains(pattern, "*") {
		return []string{pattern}, nil
	}
	// Glob would take a directory that cannot be read for an empty one.
	if _, err := hostfs.List(fsys, path.Dir(pattern)); err != nil {
		return nil, err
	}
	names, _ := fs.Glob(fsys, pattern)
	return names, nil
}

// crioFiles returns the main file, if any, and then the drop-ins by name.
func crioFiles(fsys fs.FS) ([]runtimeFile, error) {
	const main, dropIns = "etc/crio/crio.conf", "etc/crio/crio.conf.d"
	names, err := hostfs.List(fsys, dropIns)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	for i, name := range names {
		names[i] = path.Join(dropIns, name)
	}
	var files []runtimeFile
	for _, name := range slices.Insert(names, 0, main) {
		if info, err := fs.Stat(fsys, name); errors.Is(err, fs.ErrNotExist) || err == nil && info.IsDir() {
			continue
		}
		file, err := readRuntimeFile(fsys, name)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}
