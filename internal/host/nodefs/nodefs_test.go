package nodefs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestLinksStayInsideAndPipesDoNotBlock(t *testing.T) {
	outside := t.TempDir()
	dir := filepath.Join(outside, "root")
	check(t,
		os.MkdirAll(dir+"/run", 0o755), os.Mkdir(dir+"/var", 0o755),
		os.WriteFile(dir+"/run/file", []byte("inside"), 0o600), os.WriteFile(outside+"/secret", nil, 0o600),
		os.Symlink("/run", dir+"/var/absolute"), os.Symlink("../../../run/", dir+"/var/surplus"),
		os.Symlink("../secret", dir+"/up"), os.Symlink(outside+"/secret", dir+"/out"), os.Symlink("loop", dir+"/loop"),
		syscall.Mkfifo(dir+"/pipe", 0o600))
	node, err := Open(dir)
	check(t, err)
	for name, want := range map[string]error{
		"var/absolute/file": nil, "var/surplus/file": nil,
		"up": fs.ErrNotExist, "out": fs.ErrNotExist, "loop": syscall.ELOOP, "pipe": errNotRegular, "../secret": fs.ErrInvalid,
	} {
		if data, err := fs.ReadFile(node, name); !errors.Is(err, want) || want == nil && string(data) != "inside" {
			t.Errorf("%s gives %q, %v; want %v", name, data, err, want)
		}
	}
}

func TestBorrowFillsInOnlyWhatTheRootLacks(t *testing.T) {
	dir, lacking, present := t.TempDir(), t.TempDir(), t.TempDir()
	check(t, os.WriteFile(lacking+"/own", nil, 0o600), os.WriteFile(present+"/own", nil, 0o600), os.MkdirAll(dir+present, 0o755))
	node, err := Open(dir)
	check(t, err)
	node.Borrow(lacking)
	node.Borrow(present)
	_, err = fs.ReadFile(node, Name(lacking, "own"))
	check(t, err)
	if _, err := fs.ReadFile(node, Name(present, "own")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the root's own directory was hidden: %v", err)
	}
}
