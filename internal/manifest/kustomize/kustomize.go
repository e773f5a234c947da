// Package kustomize tells what part a file has in the kustomizations around it.
package kustomize

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

// A Role is a file's part.
type Role int

// The roles.
const (
	None Role = iota
	// Beside is any other file in a kustomization's directory.
	Beside
	// Patch is a file that a kustomization merges into other objects, however whole its own look.
	Patch
)

// An Index reads each directory's kustomization once. It holds the paths of the patches, or nil where there is none.
type Index map[string]map[string]bool

// RoleOf looks in the file's directory and in all above it. The name - is standard input.
func (x Index) RoleOf(name string) Role {
	path, err := filepath.Abs(name)
	if err != nil || name == "-" {
		return None
	}
	for dir := path; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if x.patchesIn(filepath.Dir(dir))[path] {
			return Patch
		}
	}
	if x.patchesIn(filepath.Dir(path)) != nil {
		return Beside
	}
	return None
}

func (x Index) patchesIn(dir string) map[string]bool {
	if patches, read := x[dir]; read {
		return patches
	}
	x[dir] = nil
	for _, name := range []string{"kustomization.yaml", "kustomization.yml", "Kustomization"} {
		// Opening a pipe would block.
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() {
			x[dir] = readPatches(dir, name)
		}
	}
	return x[dir]
}

// readPatches finds none in a file that cannot be read, which Kustomize would not build either.
func readPatches(dir, name string) map[string]bool {
	patches := map[string]bool{}
	file, err := source.Open(filepath.Join(dir, name))
	if err != nil {
		return patches
	}
	for _, doc := range file.Documents {
		for _, item := range slices.Concat(doc.Root.Items("patches"), doc.Root.Items("patchesStrategicMerge")) {
			// An item is a path, or has one.
			patches[filepath.Join(dir, item.Value, item.Text("path"))] = true
		}
	}
	return patches
}
