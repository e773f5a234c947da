package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

var writers = map[string]func(string, []byte, fs.FileMode) error{
	"Write": Write, "WriteWithDir": WriteWithDir, "WriteDurably": WriteDurably, "Create": Create,
}

func entries(t *testing.T, dir string) []fs.DirEntry {
	t.Helper()
	all, err := os.ReadDir(dir)
	testkit.Must(t, err)
	return all
}

func TestAFileGetsItsModeWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o077))
	for name, write := range writers {
		dir := t.TempDir()
		file := filepath.Join(dir, "spec.json")
		testkit.Must(t, write(file, []byte("new"), 0o664), Try(dir))
		data, readErr := os.ReadFile(file)
		info, statErr := os.Stat(file)
		testkit.Must(t, readErr, statErr)
		if string(data) != "new" || info.Mode() != 0o664 || len(entries(t, dir)) != 1 {
			t.Errorf("%s wrote %q with mode %v, and left %v", name, data, info.Mode(), entries(t, dir))
		}
	}
}

func TestAFailureNamesTheFileAndLeavesNoScratchFile(t *testing.T) {
	for name, write := range writers {
		dir := t.TempDir()
		file := filepath.Join(dir, "spec.json")
		testkit.Must(t, os.Mkdir(file, 0o755))
		err := write(file, nil, 0o644)
		if err == nil || !strings.HasPrefix(err.Error(), "write "+file+": ") || strings.Contains(err.Error(), scratchPrefix) {
			t.Errorf("%s: %v", name, err)
		}
		if left := entries(t, dir); len(left) != 1 {
			t.Errorf("%s left %v", name, left)
		}
	}
}

func TestOnlyWriteWithDirMakesTheDirectory(t *testing.T) {
	for name, write := range writers {
		err := write(filepath.Join(t.TempDir(), "a/b/spec.json"), nil, 0o644)
		if name == "WriteWithDir" && err != nil || name != "WriteWithDir" && !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
