package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"strings"
)

// diskFS is what the file system of an [os.Root] implements.
type diskFS interface {
	fs.ReadLinkFS
	fs.ReadDirFS
	fs.StatFS
}

// rootFS keeps the [os.Root] behind its files, for [Within].
type rootFS struct {
	diskFS
	root *os.Root
}

// OpenRoot returns the files under dir, which must be an absolute path. No link is followed out of dir.
func OpenRoot(dir string) (fs.ReadLinkFS, error) {
	if dir == "/" {
		// An os.Root refuses absolute links, but nothing lies outside this one.
		return os.DirFS(dir).(fs.ReadLinkFS), nil
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	return rootFS{root.FS().(diskFS), root}, nil
}

// Within returns the same files as fsys under the same names, but keeps dir open until done is called.
//
// An [os.Root] opens each element of a name in turn, and a card's files lie ten deep. Starting from the card's
// directory saves most of those system calls.
func Within(fsys fs.FS, dir string) (near fs.FS, done func()) {
	if outer, ok := fsys.(rootFS); ok {
		if inner, err := outer.root.OpenRoot(dir); err == nil {
			return withinFS{outer.diskFS, inner.FS().(diskFS), dir + "/"}, func() { _ = inner.Close() }
		}
	}
	return fsys, func() {}
}

// withinFS is outer, with the names that start with prefix looked up in inner.
type withinFS struct {
	outer, inner diskFS
	prefix       string
}

func (w withinFS) Open(name string) (fs.File, error)          { return lookUp(w, name, diskFS.Open) }
func (w withinFS) ReadLink(name string) (string, error)       { return lookUp(w, name, diskFS.ReadLink) }
func (w withinFS) Lstat(name string) (fs.FileInfo, error)     { return lookUp(w, name, diskFS.Lstat) }
func (w withinFS) Stat(name string) (fs.FileInfo, error)      { return lookUp(w, name, diskFS.Stat) }
func (w withinFS) ReadDir(name string) ([]fs.DirEntry, error) { return lookUp(w, name, diskFS.ReadDir) }

// lookUp asks the outer root again after any failure but a missing file, since a link may lead out of the inner one.
func lookUp[T any](w withinFS, name string, operation func(diskFS, string) (T, error)) (T, error) {
	if rest, ok := strings.CutPrefix(name, w.prefix); ok {
		result, err := operation(w.inner, rest)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			pathErr.Path = name
		}
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return result, err
		}
	}
	return operation(w.outer, name)
}
