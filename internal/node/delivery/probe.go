package delivery

import (
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"time"

	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/host/dirwatch"
)

const probePrefix = "fabricwire.io_probe_"

// isRead reports whether something follows the spec directory, as a runtime with CDI on does once it
// has found the directory. It tries twice, since a passing reader such as doctor may open one spec.
func isRead(ctx context.Context, dir string, patience time.Duration) (bool, error) {
	for range 2 {
		if read, err := probe(ctx, dir, patience); !read || err != nil {
			return false, err
		}
	}
	return true, nil
}

// probe puts a spec into dir for as long as it takes for that to be opened.
func probe(ctx context.Context, dir string, patience time.Duration) (read bool, err error) {
	ctx, done := context.WithTimeout(ctx, patience)
	defer done()
	id := rand.Text()
	name := probePrefix + id + ".json"
	opened, err := dirwatch.Opened(ctx, filepath.Join(dir, name))
	if err != nil {
		return false, err
	}
	spec := &specs.Spec{
		Version: "0.3.0", Kind: "fabricwire.io/probe",
		Devices: []specs.Device{{Name: "p" + id, ContainerEdits: specs.ContainerEdits{Env: []string{"FABRICWIRE_PROBE=1"}}}},
	}
	if err = cdi.Dir(dir).Write(cdi.Files{name: spec}); err == nil {
		read = <-opened
	}
	return read, errors.Join(err, cdi.Dir(dir).Remove(name))
}
