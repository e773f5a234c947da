package main

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"runtime"
)

// writePackages writes a deb and an rpm for each architecture, and returns their paths.
func (r release) writePackages(ctx context.Context) ([]string, error) {
	generated, err := os.MkdirTemp("", "fabricwire-packages")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(generated)
	if err := generateContents(ctx, generated); err != nil {
		return nil, err
	}
	var files []string
	for _, arch := range r.architectures {
		for _, format := range []string{"deb", "rpm"} {
			file := r.file("-" + arch + "." + format)
			env := []string{"VERSION=" + r.version, "ARCH=" + arch, "GENERATED=" + generated}
			if _, err := output(ctx, env, "nfpm", "package", "--config", "deploy/packages/nfpm.yaml", "--packager", format, "--target", file); err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	return files, nil
}

// generateContents writes the files that nfpm.yaml expects in $GENERATED.
func generateContents(ctx context.Context, dir string) error {
	for _, shell := range []string{"bash", "zsh", "fish"} {
		script, err := output(ctx, nil, binary(runtime.GOARCH), "completion", shell)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, "completion."+shell), script, 0o644); err != nil {
			return err
		}
	}
	// The unit in the checkout is for a binary installed by hand. /usr/local is closed to packages.
	unit, err := os.ReadFile("deploy/systemd/fabricwire-cdi.service")
	if err != nil {
		return err
	}
	unit = bytes.ReplaceAll(unit, []byte("=/usr/local/bin/"), []byte("=/usr/bin/"))
	return os.WriteFile(filepath.Join(dir, "fabricwire-cdi.service"), unit, 0o644)
}
