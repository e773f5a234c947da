package hostfs

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"testing"
)

// answers is all that can be learnt of a name.
func answers(fsys fs.FS, name string) string {
	outcome := func(err error) string { return fmt.Sprint(err == nil, errors.Is(err, fs.ErrNotExist)) }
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

func TestTheShortCutAnswersAsOSRootDoes(t *testing.T) {
	for seed := range uint64(20) {
		r, outer := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		dir := filepath.Join(outer, "root")
		if err := errors.Join(os.Mkdir(dir, 0o755), os.WriteFile(outer+"/a", []byte("outside"), 0o644)); err != nil {
			t.Fatal(err)
		}
		random := func(elements ...string) (name string) {
			for range 1 + r.IntN(3) {
				name = path.Join(name, elements[r.IntN(len(elements))])
			}
			return name
		}
		root, err := os.OpenRoot(dir)
		if err != nil {
			t.Fatal(err)
		}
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
		quick, err := OpenRoot(dir)
		if err != nil {
			t.Fatal(err)
		}
		for range 100 {
			name := random("a", "b", "c", "d")
			if got, want := answers(quick, name), answers(root.FS(), name); got != want {
				t.Fatalf("seed %d, %s: got %s, want %s", seed, name, got, want)
			}
		}
	}
}
