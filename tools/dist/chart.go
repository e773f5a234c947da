package main

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
)

// writeChart packages a copy with the release's date, because Helm stores each file's own.
func (r release) writeChart(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "chart")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(dir, os.DirFS("deploy/helm/fabricwire")); err != nil {
		return err
	}
	err = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Chtimes(path, r.date, r.date)
	})
	if err == nil {
		_, err = output(ctx, nil, "helm", "package", dir, "--version", r.version, "--app-version", r.version, "--destination", dist)
	}
	return err
}
