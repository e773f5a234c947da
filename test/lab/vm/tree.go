package vm

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/fabricwire/fabricwire/test/lab"
)

const libDir = "/usr/lib/x86_64-linux-gnu"

// tree assembles a root file system in a directory. After the first failure,
// which it keeps in err, it does nothing.
type tree struct {
	dir string
	err error
}

func (t *tree) path(name string) string { return filepath.Join(t.dir, name) }

// create makes name's parent directories and then calls fill with its full path.
func (t *tree) create(name string, fill func(path string) error) {
	if t.err == nil {
		t.err = os.MkdirAll(filepath.Dir(t.path(name)), 0o755)
	}
	if t.err == nil {
		t.err = fill(t.path(name))
	}
}

func (t *tree) mkdir(names ...string) {
	for _, name := range names {
		t.create(name, func(path string) error { return os.MkdirAll(path, 0o755) })
	}
}

func (t *tree) write(name, content string, mode fs.FileMode) {
	t.create(name, func(path string) error { return os.WriteFile(path, []byte(content), mode) })
}

func (t *tree) symlink(name, target string) {
	t.create(name, func(path string) error { return os.Symlink(target, path) })
}

// copy copies the host's file source, following links.
func (t *tree) copy(name, source string) {
	t.create(name, func(path string) error {
		in, err := os.Open(source)
		if err != nil {
			return err
		}
		defer func() { _ = in.Close() }()
		info, err := in.Stat()
		if err != nil {
			return err
		}
		out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, info.Mode().Perm())
		if err != nil {
			return err
		}
		if _, err := io.Copy(out, in); err != nil {
			_ = out.Close()
			return err
		}
		return out.Close()
	})
}

func (t *tree) copyFS(name string, source fs.FS) {
	t.create(name, func(path string) error { return os.CopyFS(path, source) })
}

var libraryPath = regexp.MustCompile(`(?m)(/\S+) \(0x[0-9a-f]+\)$`)

// install copies the host's executables and plug-ins, with the libraries that they
// need. One given by path keeps that path; one given by name goes to /bin.
func (t *tree) install(ctx context.Context, programs ...string) {
	libraries := map[string]bool{}
	for _, program := range programs {
		name, source := program, program
		if !filepath.IsAbs(program) {
			found, err := exec.LookPath(program)
			if err != nil {
				t.create(name, func(string) error { return err })
			}
			name, source = "/bin/"+program, found
		}
		t.copy(name, source)
		// ldd fails for a static executable, which needs nothing.
		out, _ := run(ctx, "", "ldd", source)
		for _, match := range libraryPath.FindAllStringSubmatch(out, -1) {
			libraries[match[1]] = true
		}
	}
	for library := range libraries {
		t.copy(library, library)
	}
}

// installBusybox adds a shell and the usual commands, where the tree has none of that name.
func (t *tree) installBusybox(ctx context.Context) {
	t.install(ctx, "busybox")
	t.create("/bin/busybox", func(path string) error {
		applets, err := run(ctx, "", path, "--list")
		if err != nil {
			return fmt.Errorf("list busybox's commands: %w", err)
		}
		for applet := range strings.FieldsSeq(applets) {
			if err := os.Symlink("busybox", t.path("/bin/"+applet)); err != nil && !os.IsExist(err) {
				return err
			}
		}
		return nil
	})
}

// image returns the tree as an image that runs as uid 1234.
func (t *tree) image(name string) (lab.Image, error) {
	image := lab.Image{Names: []string{name}, User: "1234:1234", Files: map[string]lab.File{}}
	if t.err != nil {
		return image, t.err
	}
	return image, filepath.WalkDir(t.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			link, _ := os.Readlink(path)
			image.Files[strings.TrimPrefix(path, t.dir)] = lab.File{Source: path, Link: link}
		}
		return err
	})
}

// run runs a program on the host, in dir, and returns its standard output.
func run(ctx context.Context, dir, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, &stderr)
	}
	return string(out), nil
}
