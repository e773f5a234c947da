package capture

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

// archiveDir is the one directory that an archive unpacks to.
const archiveDir = "fabricwire-capture"

// Tree is a capture's files by name. Each one's directory is there too.
type Tree map[string]entry

// entry is a directory, a link, or else a regular file.
type entry struct {
	dir  bool
	link string
	data []byte
}

// Save writes an archive if the name ends in .tar.gz or .tgz, and otherwise a
// directory. It overwrites nothing.
func (t Tree) Save(name string) error {
	save := t.saveDir
	if strings.HasSuffix(name, ".tar.gz") || strings.HasSuffix(name, ".tgz") {
		save = t.saveArchive
	}
	if err := save(name); err != nil {
		return fmt.Errorf("write the capture: %w", err)
	}
	return nil
}

func (t Tree) saveArchive(name string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	if err = errors.Join(t.Archive(file), file.Close()); err != nil {
		_ = os.Remove(name)
	}
	return err
}

func (t Tree) saveDir(dir string) error {
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty", dir)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return t.write(root)
}

func (t Tree) write(root *os.Root) (err error) {
	for _, name := range slices.Sorted(maps.Keys(t)) {
		switch e := t[name]; {
		case e.dir:
			err = root.Mkdir(name, 0o755)
		case e.link != "":
			err = root.Symlink(e.link, name)
		default:
			err = root.WriteFile(name, e.data, 0o644)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Archive writes a gzipped tar file.
func (t Tree) Archive(w io.Writer) error {
	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	now := time.Now().Truncate(time.Second)
	for _, name := range slices.Insert(slices.Sorted(maps.Keys(t)), 0, ".") {
		e := t[name]
		header := tar.Header{Name: path.Join(archiveDir, name), Mode: 0o644, Size: int64(len(e.data)), ModTime: now}
		switch {
		case e.dir, name == ".":
			header.Typeflag, header.Mode = tar.TypeDir, 0o755
		case e.link != "":
			header.Typeflag, header.Linkname = tar.TypeSymlink, e.link
		}
		if err := archive.WriteHeader(&header); err != nil {
			return err
		}
		if _, err := archive.Write(e.data); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}
