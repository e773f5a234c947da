// Package hostfs reads the small files and links of a host's sysfs, or of a
// copy of it, through an fs.FS.
package hostfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fabricwire/fabricwire/internal/output/natural"
)

// attributeLimit is the largest page size, which bounds a sysfs attribute.
const attributeLimit = 64 << 10

// Bytes reads a file and refuses one longer than limit.
func Bytes(fsys fs.FS, name string, limit int64) ([]byte, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, &fs.PathError{Op: "read", Path: name, Err: fmt.Errorf("longer than %d bytes", limit)}
	}
	return data, nil
}

// Attribute reads a sysfs attribute without its surrounding white space.
func Attribute(fsys fs.FS, name string) (string, error) {
	data, err := Bytes(fsys, name, attributeLimit)
	if err != nil {
		return "", err
	}
	// A copy of a host may have been through an editor.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return strings.TrimSpace(string(text)), err
}

// Optional reads an attribute that may be absent, or fail by design.
func Optional(fsys fs.FS, name string) string {
	value, _ := Attribute(fsys, name)
	return value
}

// Target returns where the link name points, as a name within fsys. As under
// chroot, an absolute target and surplus ".." stay inside.
func Target(fsys fs.FS, name string) (string, error) {
	target, err := fs.ReadLink(fsys, name)
	if err != nil {
		return "", err
	}
	if !path.IsAbs(target) {
		target = path.Join("/", path.Dir(name), target)
	}
	return path.Clean("." + path.Clean(target)), nil
}

// Names returns the names in a directory.
func Names(fsys fs.FS, dir string) (names []string, err error) {
	entries, err := fs.ReadDir(fsys, dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// List returns the names in a directory in natural order. A directory that does
// not exist is empty.
func List(fsys fs.FS, dir string) ([]string, error) {
	names, err := Names(fsys, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	natural.Sort(names)
	return names, err
}
