// Package capture copies what doctor reads of a node, and nothing else, into a
// tree that any user can replay.
package capture

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

const (
	manifestName  = "fabricwire-capture.json"
	manifestLimit = 16 << 20
	format        = 1
)

// manifest holds what a tree of ordinary files cannot.
type manifest struct {
	Format int `json:"format"`
	// Version is that of the program that made the capture.
	Version string       `json:"version"`
	Setup   doctor.Setup `json:"setup"`
	// Failures are the files that were there but could not be read, by name.
	Failures map[string]failure `json:"failures,omitempty"`
}

type failure struct {
	Op      string `json:"op,omitempty"`
	Message string `json:"message,omitempty"`
	Denied  bool   `json:"denied,omitempty"`
	// Hung is set for a read that never returned.
	Hung bool `json:"hung,omitempty"`
	// Lookup is set if not even the file's type could be learned.
	Lookup bool `json:"lookup,omitempty"`
}

func (f failure) Error() string { return f.Message }

func (f failure) Is(target error) bool { return f.Denied && target == fs.ErrPermission }

func (f failure) at(name string) error { return &fs.PathError{Op: f.Op, Path: name, Err: f} }

// Take runs every check on the node, and returns what they read.
func Take(node *nodefs.FS, setup doctor.Setup, version string) (Tree, error) {
	r := &recorder{node: node, tree: Tree{}, failures: map[string]failure{}}
	// A node whose devices cannot even be listed is worth a capture too.
	_, _ = doctor.Node(r, setup, doctor.NodeLayers)
	tree, failures := r.finish()
	data, err := json.MarshalIndent(manifest{Format: format, Version: version, Setup: setup, Failures: failures}, "", "  ")
	tree[manifestName] = entry{data: append(data, '\n')}
	return tree, err
}

// Replay returns the node that a capture stands for, and its set-up. For any
// other root it returns the root itself and no set-up.
func Replay(root *nodefs.FS) (fs.FS, *doctor.Setup, error) {
	data, err := hostfs.Bytes(root, manifestName, manifestLimit)
	if errors.Is(err, fs.ErrNotExist) {
		return root, nil, nil
	}
	var m manifest
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	if err == nil && m.Format != format {
		err = fmt.Errorf("it has format %d, from fabricwire %s, and this version reads format %d", m.Format, m.Version, format)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read the capture's %s: %w", manifestName, err)
	}
	return replay{root, m.Failures}, &m.Setup, nil
}

// replay fails where the node failed, whoever runs it.
type replay struct {
	*nodefs.FS
	failures map[string]failure
}

func (r replay) Open(name string) (fs.File, error) {
	f, failed := r.failures[name]
	if !failed {
		return r.FS.Open(name)
	}
	if f.Hung {
		// Discovery gives up long before, as it did on the node.
		time.Sleep(time.Minute)
	}
	return nil, f.at(name)
}

func (r replay) Stat(name string) (fs.FileInfo, error) {
	if f := r.failures[name]; f.Lookup {
		return nil, f.at(name)
	}
	return r.FS.Stat(name)
}

func (r replay) Lstat(name string) (fs.FileInfo, error) {
	if f := r.failures[name]; f.Lookup {
		return nil, f.at(name)
	}
	return r.FS.Lstat(name)
}

func (r replay) Listening(name string) (bool, error) {
	if f, failed := r.failures[name]; failed {
		return false, f.at(name)
	}
	return r.FS.Listening(name)
}
