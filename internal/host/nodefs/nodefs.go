// Package nodefs shows a node's files as the node sees them, to a process that
// may have them under another directory or in pieces.
package nodefs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's limit on the links in one path.
const maxLinks = 40

var errNotRegular = errors.New("not a regular file")

// FS follows links as under chroot, so /var/run → /run stays inside. It opens
// only regular files and directories: a pipe would block, and a device might act.
type FS struct {
	// mounts[0] is the root.
	mounts []mount
	// live is true if sys is a kernel's own sysfs.
	live bool
}

type mount struct {
	at   string
	fsys fs.FS
	// root is nil if fsys is not on disk.
	root *os.Root
}

// New returns the node that fsys describes.
func New(fsys fs.FS) *FS { return &FS{mounts: []mount{{at: ".", fsys: fsys}}} }

// Open returns the node whose root is dir.
func Open(dir string) (*FS, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, fmt.Errorf("open host root: %w", err)
	}
	var stat unix.Statfs_t
	live := unix.Statfs(filepath.Join(dir, "sys"), &stat) == nil && stat.Type == unix.SYSFS_MAGIC
	fsys := root.FS()
	if dir == "/" {
		// No link can lead out of it, and a Root opens every directory on the way at each step of a look-up.
		fsys = os.DirFS(dir)
	}
	return &FS{mounts: []mount{{".", fsys, root}}, live: live}, nil
}

// Name turns a path on the node into a name within an fs.FS.
func Name(elements ...string) string {
	return path.Clean("." + path.Join(append([]string{"/"}, elements...)...))
}

// Borrow fills in a directory that the root lacks with this process's own, which
// is how the driver's pod has the kubelet's directories.
func (f *FS) Borrow(dir string) {
	if _, err := fs.Stat(f, Name(dir)); err == nil {
		return
	}
	if root, err := os.OpenRoot(dir); err == nil {
		f.mounts = append(f.mounts, mount{Name(dir), root.FS(), root})
	}
}

// route returns the mount that holds name, and the name within it.
func (f *FS) route(name string) (mount, string) {
	for _, m := range f.mounts[1:] {
		if rest, ok := strings.CutPrefix(name+"/", m.at+"/"); ok {
			return m, path.Clean(rest)
		}
	}
	return f.mounts[0], name
}

// lstat takes a name with no link before its last element.
func (f *FS) lstat(name string) (fs.FileInfo, error) {
	for _, m := range f.mounts[1:] {
		if strings.HasPrefix(m.at, name+"/") {
			// What lies above a mount is a directory, like the mount itself.
			return fs.Stat(m.fsys, ".")
		}
	}
	m, rest := f.route(name)
	info, err := fs.Lstat(m.fsys, rest)
	if err == nil && f.live && info.Mode().IsRegular() && strings.HasPrefix(name, "dev/") {
		// Only in a copy may a file stand for a device node.
		return irregular{info}, nil
	}
	return info, err
}

type irregular struct{ fs.FileInfo }

func (irregular) Mode() fs.FileMode { return fs.ModeIrregular }

// Step is a file that a look-up passed.
type Step struct {
	// Name has no link before its last element.
	Name string
	Info fs.FileInfo
	// Target is set for a link.
	Target string
}

// Walk looks name up, and returns each step as far as it got. Without an error
// the last step is the file itself, which is a link only if follow is false.
func (f *FS) Walk(name string, follow bool) ([]Step, error) {
	var steps []Step
	fail := func(err error) ([]Step, error) { return steps, pathError(name, err) }
	if !fs.ValidPath(name) {
		return fail(fs.ErrInvalid)
	}
	dir, pending := ".", strings.Split(name, "/")
	for links := 0; len(pending) > 0; {
		step := Step{Name: Name(dir, pending[0])}
		pending = pending[1:]
		var err error
		if step.Info, err = f.lstat(step.Name); err != nil {
			return fail(err)
		}
		link := step.Info.Mode()&fs.ModeSymlink != 0
		if link {
			m, rest := f.route(step.Name)
			if step.Target, err = fs.ReadLink(m.fsys, rest); err != nil {
				return fail(err)
			}
		}
		steps = append(steps, step)
		if !link || len(pending) == 0 && !follow {
			dir = step.Name
			continue
		}
		if links++; links > maxLinks {
			return fail(syscall.ELOOP)
		}
		if path.IsAbs(step.Target) {
			dir = "."
		}
		pending = append(strings.Split(step.Target, "/"), pending...)
	}
	return steps, nil
}

// pathError names the file as the caller did, whichever way it was reached.
func pathError(name string, err error) error {
	if inner, ok := err.(*fs.PathError); ok { //nolint:errorlint // Only the outermost layer is replaced.
		err = inner.Err
	}
	return &fs.PathError{Op: "open", Path: name, Err: err}
}

func (f *FS) find(name string, follow bool) (Step, error) {
	steps, err := f.Walk(name, follow)
	if err != nil {
		return Step{}, err
	}
	return steps[len(steps)-1], nil
}

// Open implements [fs.FS].
func (f *FS) Open(name string) (fs.File, error) {
	found, err := f.find(name, true)
	if err != nil {
		return nil, err
	}
	if mode := found.Info.Mode(); !mode.IsDir() && !mode.IsRegular() {
		return nil, pathError(name, errNotRegular)
	}
	m, rest := f.route(found.Name)
	file, err := m.fsys.Open(rest)
	if err != nil {
		return nil, pathError(name, err)
	}
	return file, nil
}

// Stat implements [fs.StatFS].
func (f *FS) Stat(name string) (fs.FileInfo, error) {
	found, err := f.find(name, true)
	return found.Info, err
}

// Lstat implements [fs.ReadLinkFS].
func (f *FS) Lstat(name string) (fs.FileInfo, error) {
	found, err := f.find(name, false)
	return found.Info, err
}

// ReadLink implements [fs.ReadLinkFS].
func (f *FS) ReadLink(name string) (string, error) {
	found, err := f.find(name, false)
	if err == nil && found.Target == "" {
		err = pathError(name, fs.ErrInvalid)
	}
	return found.Target, err
}
