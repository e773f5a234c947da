package hostfs

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// answers describes the result of every operation on a name.
func answers(fsys fs.FS, name string) string {
	outcome := func(err error) string {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrNotExist) {
			return "missing: " + pathErr.Path
		}
		return fmt.Sprint(err == nil)
	}
	mode := func(info fs.FileInfo, err error) string {
		if err != nil {
			return outcome(err)
		}
		return info.Mode().String()
	}
	content, readErr := Attribute(fsys, name)
	names, listErr := List(fsys, name)
	target, linkErr := fs.ReadLink(fsys, name)
	return fmt.Sprint(content, outcome(readErr), names, outcome(listErr), target, outcome(linkErr), mode(fs.Stat(fsys, name)), mode(fs.Lstat(fsys, name)))
}

func TestWithinAnswersAsOSRootDoes(t *testing.T) {
	for seed := range uint64(20) {
		r, outer := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		dir := filepath.Join(outer, "root")
		testkit.Must(t, os.Mkdir(dir, 0o755), os.WriteFile(outer+"/a", []byte("outside"), 0o644))
		random := func(elements ...string) (name string) {
			for range 1 + r.IntN(3) {
				name = path.Join(name, elements[r.IntN(len(elements))])
			}
			return name
		}
		root, err := os.OpenRoot(dir)
		testkit.Must(t, err)
		for range 60 {
			switch name := random("a", "b", "c"); r.IntN(4) {
			case 0:
				_ = root.Mkdir(name, 0o755)
			case 1:
				_ = root.WriteFile(name, []byte(name), 0o644)
			case 2:
				_ = root.Symlink(random("a", "b", ".."), name)
			case 3:
				_ = root.Symlink(outer+"/a", name)
			}
		}
		whole, err := OpenRoot(dir)
		testkit.Must(t, err)
		for range 100 {
			name := random("a", "b", "c", "d")
			near, done := Within(whole, path.Dir(name))
			if got, want := answers(near, name), answers(root.FS(), name); got != want {
				t.Fatalf("seed %d, %s: got %s, want %s", seed, name, got, want)
			}
			done()
		}
	}
}

func TestAnAbsoluteLinkIsFollowedOnlyFromTheRealRoot(t *testing.T) {
	dir := t.TempDir()
	testkit.Must(t, os.WriteFile(dir+"/file", []byte("found"), 0o644), os.Symlink(dir+"/file", dir+"/link"))
	for _, c := range []struct{ root, name, want string }{{"/", dir[1:] + "/link", "found"}, {dir, "link", ""}} {
		fsys, err := OpenRoot(c.root)
		testkit.Must(t, err)
		if got := Optional(fsys, c.name); got != c.want {
			t.Errorf("under %s: got %q, want %q", c.root, got, c.want)
		}
	}
}

func TestAnAttributeLosesItsByteOrderMark(t *testing.T) {
	for _, stored := range []string{"Y\n", "\ufeffY\r\n", "\xff\xfeY\x00\n\x00"} {
		if got := Optional(fstest.MapFS{"f": {Data: []byte(stored)}}, "f"); got != "Y" {
			t.Errorf("%q was read as %q", stored, got)
		}
	}
}

func TestBytesRefusesOneByteOverTheLimit(t *testing.T) {
	fsys := fstest.MapFS{"f": {Data: []byte("1234")}}
	if data, err := Bytes(fsys, "f", 4); err != nil || string(data) != "1234" {
		t.Errorf("at the limit: %q, %v", data, err)
	}
	if _, err := Bytes(fsys, "f", 3); err == nil || !strings.Contains(err.Error(), "f: longer than 3 bytes") {
		t.Errorf("over the limit: %v", err)
	}
}
