package hostfs

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Root is a directory on disk, out of which no link is followed.
//
// It is an [os.Root] with a short cut. That opens each element of a path in turn,
// and a card's files lie ten deep; openat2 has the kernel do the same in one call.
// Whatever the short cut cannot answer goes the long way, and so gets its errors.
type Root struct {
	fs.ReadLinkFS
	dir     *os.File
	fd      int
	resolve uint64
}

// OpenRoot opens dir, which must be an absolute path.
func OpenRoot(dir string) (*Root, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	r := &Root{ReadLinkFS: root.FS().(fs.ReadLinkFS), resolve: unix.RESOLVE_BENEATH}
	if dir == "/" {
		// Nothing lies outside, so absolute links work.
		r.ReadLinkFS, r.resolve = os.DirFS(dir).(fs.ReadLinkFS), 0
	}
	if r.dir, err = root.Open("."); err != nil {
		return nil, errors.Join(err, root.Close())
	}
	r.fd = int(r.dir.Fd())
	return r, nil
}

// errLongWay stands for an old kernel, a seccomp profile, a link that leads out, or a rename that raced.
var errLongWay = errors.New("the short cut failed")

func (r *Root) open(name string, flags uint64) (int, error) {
	if !fs.ValidPath(name) {
		return -1, errLongWay
	}
	fd, err := unix.Openat2(r.fd, name, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: r.resolve})
	switch {
	case err == nil:
		return fd, nil
	case errors.Is(err, unix.ENOENT):
		return -1, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return -1, errLongWay
}

// descriptor reads a file without the system calls with which an [os.File] joins the poller.
type descriptor struct {
	fd   int
	name string
}

func (d descriptor) Close() error { return unix.Close(d.fd) }

func (d descriptor) Read(p []byte) (int, error) {
	for {
		switch n, err := unix.Read(d.fd, p); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, &fs.PathError{Op: "read", Path: d.name, Err: err}
		case n == 0 && len(p) > 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

func openFile(fsys fs.FS, name string) (io.ReadCloser, error) {
	if r, ok := fsys.(*Root); ok {
		if fd, err := r.open(name, unix.O_RDONLY); !errors.Is(err, errLongWay) {
			return descriptor{fd, name}, err
		}
	}
	return fsys.Open(name)
}

// Lister is a file system with a quicker way to [Names] than its ReadDir.
type Lister interface {
	Names(dir string) ([]string, error)
}

// Names returns the names in a directory, in no order.
func Names(fsys fs.FS, dir string) (names []string, err error) {
	if lister, ok := fsys.(Lister); ok {
		return lister.Names(dir)
	}
	if r, ok := fsys.(*Root); ok {
		if names, err = r.names(dir); !errors.Is(err, errLongWay) {
			return names, err
		}
	}
	entries, err := fs.ReadDir(fsys, dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func (r *Root) names(dir string) (names []string, err error) {
	fd, err := r.open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()
	var buffer [2048]byte
	for {
		n, err := unix.Getdents(fd, buffer[:])
		if err != nil {
			return nil, errLongWay
		}
		if n == 0 {
			return names, nil
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
}

// ReadLink implements [fs.ReadLinkFS].
func (r *Root) ReadLink(name string) (string, error) {
	fd, err := r.open(name, unix.O_PATH|unix.O_NOFOLLOW)
	if err == nil {
		defer func() { _ = unix.Close(fd) }()
		var target [512]byte
		if n, err := unix.Readlinkat(fd, "", target[:]); err == nil && n < len(target) {
			return string(target[:n]), nil
		}
	} else if !errors.Is(err, errLongWay) {
		return "", err
	}
	return r.ReadLinkFS.ReadLink(name)
}

// Stat implements [fs.StatFS].
func (r *Root) Stat(name string) (fs.FileInfo, error) {
	if info, err := r.stat(name, 0); !errors.Is(err, errLongWay) {
		return info, err
	}
	return fs.Stat(r.ReadLinkFS, name)
}

// Lstat implements [fs.ReadLinkFS].
func (r *Root) Lstat(name string) (fs.FileInfo, error) {
	if info, err := r.stat(name, unix.O_NOFOLLOW); !errors.Is(err, errLongWay) {
		return info, err
	}
	return r.ReadLinkFS.Lstat(name)
}

func (r *Root) stat(name string, flags uint64) (fs.FileInfo, error) {
	fd, err := r.open(name, unix.O_PATH|flags)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), name)
	defer func() { _ = f.Close() }()
	return f.Stat()
}

// ReadDir implements [fs.ReadDirFS].
func (r *Root) ReadDir(name string) ([]fs.DirEntry, error) { return fs.ReadDir(r.ReadLinkFS, name) }
