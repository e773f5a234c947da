package linker

import (
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/testkit/elftest"
)

// dlopen prints the path of libleaf.so once it has loaded libtop.so, and fails if it cannot.
const dlopen = `#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
int main(void) {
	struct link_map *leaf;
	if (!dlopen("libtop.so", RTLD_NOW)) return puts(dlerror()), 1;
	dlinfo(dlopen("libleaf.so", RTLD_NOW | RTLD_NOLOAD), RTLD_DI_LINKMAP, &leaf);
	printf("%s", realpath(leaf->l_name, NULL));
}`

func put(t *testing.T, name string, content []byte) {
	t.Helper()
	testkit.Must(t, os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, content, 0o644))
}

func image(t *testing.T, root string, env map[string]string) *Image {
	t.Helper()
	fsys, err := nodefs.Open(root)
	testkit.Must(t, err)
	return NewImage(fsys, func(name string) string { return env[name] })
}

func TestALibraryLoadsExactlyWhenTheRealLinkerLoadsIt(t *testing.T) {
	dir := t.TempDir()
	put(t, dir+"/dlopen.c", []byte(dlopen))
	if out, err := exec.Command("gcc", "-o", dir+"/dlopen", dir+"/dlopen.c", "-ldl").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	leaf := elftest.Library{Soname: "libleaf.so", Version: "V1"}
	middle := elftest.Library{Soname: "libmiddle.so", Needs: []elftest.Library{leaf}}
	top := elftest.Library{Soname: "libtop.so", Needs: []elftest.Library{middle}}
	variants := func(l elftest.Library) (files [][]byte) {
		for _, paths := range [][2]string{{}, {"$ORIGIN/../b"}, {"", "${ORIGIN}/../c:$ORIGIN"}} {
			l.RPath, l.RunPath = paths[0], paths[1]
			files = append(files, l.Build(t))
		}
		return files
	}
	foreign := slices.Clone(leaf.Build(t))
	foreign[18]++ // e_machine
	choices := [][][]byte{
		variants(top), variants(middle),
		{leaf.Build(t), leaf.Build(t), leaf.Build(t), foreign, {}, elftest.Library{Soname: "libleaf.so", Version: "V2"}.Build(t)},
	}
	loads := 0
	const rounds = 200
	for seed := range uint64(rounds) {
		random, root := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		for _, sub := range []string{"a", "b", "c"} {
			testkit.Must(t, os.MkdirAll(root+"/real/"+sub, 0o755))
			for i, name := range []string{"libtop.so", "libmiddle.so", "libleaf.so"} {
				if random.IntN(3) > 0 {
					put(t, root+"/real/"+sub+"/"+name, choices[i][random.IntN(len(choices[i]))])
				}
			}
		}
		testkit.Must(t, os.Symlink("real/a", root+"/link"))
		t.Chdir(root + "/real/c")
		entries := []string{root + "/link", root + "/link/../b/", root + "/absent", "../a", ""}
		env := map[string]string{"LD_LIBRARY_PATH": entries[random.IntN(5)] + ":;"[seed%2:][:1] + entries[random.IntN(5)]}
		if seed%8 == 0 {
			env["LD_PRELOAD"] = root + "/absent.so " + dir + "/preloaded.so"
			put(t, dir+"/preloaded.so", leaf.Build(t))
		}
		linker := exec.Command(dir + "/dlopen")
		linker.Env = []string{"LD_LIBRARY_PATH=" + env["LD_LIBRARY_PATH"], "LD_PRELOAD=" + env["LD_PRELOAD"]}
		want, wantErr := linker.Output()

		p := image(t, "/", env).Start(Program{})
		_, err := p.Load("libtop.so", nil)
		switch {
		case (err == nil) != (wantErr == nil):
			t.Fatalf("seed %d, %v: got %v, and the linker says %s", seed, env, err, want)
		case err == nil && p.Loaded("libleaf.so").Path != string(want):
			t.Fatalf("seed %d, %v: loaded %s, want %s", seed, env, p.Loaded("libleaf.so").Path, want)
		case err == nil:
			loads++
		case p.Loaded("libtop.so") != nil:
			t.Fatalf("seed %d: libtop.so stays loaded after %v", seed, err)
		}
	}
	if loads < rounds/5 || loads > rounds*4/5 {
		t.Errorf("%d of %d loaded, which tests one outcome too little", loads, rounds)
	}
}

func TestADirectoryOfLdSoConfCountsOnceLdconfigHasRun(t *testing.T) {
	for _, format := range []string{"new", "compat"} {
		root := t.TempDir()
		for _, dir := range []string{"/opt/lib", "/usr/lib"} {
			put(t, root+dir+"/libleaf.so.1", elftest.Library{Soname: "libleaf.so.1"}.Build(t))
		}
		put(t, root+"/etc/ld.so.conf", []byte("/opt/lib\n"))
		found := func() string {
			l, err := image(t, root, nil).Start(Program{}).Load("libleaf.so.1", nil)
			testkit.Must(t, err)
			return l.Path
		}
		before := found()
		if out, err := exec.Command("/sbin/ldconfig", "-r", root, "-c", format).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		if after := found(); before != "/usr/lib/libleaf.so.1" || after != "/opt/lib/libleaf.so.1" {
			t.Errorf("%s: found %s, and after ldconfig %s", format, before, after)
		}
	}
}

func TestMuslsListOfDirectoriesIsSearched(t *testing.T) {
	root := t.TempDir()
	put(t, root+"/lib/ld-musl-x86_64.so.1", nil)
	put(t, root+"/etc/ld-musl-x86_64.path", []byte("/lib:/a\n/b\n"))
	put(t, root+"/b/libleaf.so", elftest.Library{Soname: "libleaf.so"}.Build(t))
	_, err := image(t, root, nil).Start(Program{}).Load("libleaf.so", nil)
	testkit.Must(t, err)
}

func TestOnlyTheLibraryThatWasAskedForIsNotFound(t *testing.T) {
	root := t.TempDir()
	put(t, root+"/lib/libtop.so", elftest.Library{Soname: "libtop.so", Needs: []elftest.Library{{Soname: "libleaf.so"}}}.Build(t))
	p := image(t, root, nil).Start(Program{})
	if _, err := p.Load("libleaf.so", nil); !errors.Is(err, ErrNotFound) {
		t.Errorf("an absent library gives %v", err)
	}
	if _, err := p.Load("libtop.so", nil); err == nil || errors.Is(err, ErrNotFound) || !strings.Contains(err.Error(), "/lib/libtop.so needs libleaf.so") {
		t.Errorf("an absent dependency gives %v", err)
	}
}

func TestDamagedFilesGiveErrorsAndNoPanic(t *testing.T) {
	leaf := elftest.Library{Soname: "libleaf.so", Version: "V1"}
	top := elftest.Library{Soname: "libtop.so", Needs: []elftest.Library{leaf}, RunPath: "$ORIGIN", Texts: []string{"one text", "another text"}}
	root := t.TempDir()
	put(t, root+"/opt/libtop.so", top.Build(t))
	put(t, root+"/etc/ld.so.conf", []byte("/opt\n"))
	testkit.Must(t, exec.Command("/sbin/ldconfig", "-r", root).Run())
	cache, err := os.ReadFile(root + "/etc/ld.so.cache")
	testkit.Must(t, err)
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 1))
		files := fstest.MapFS{}
		for i, name := range []string{"opt/libtop.so", "opt/libleaf.so", "etc/ld.so.cache"} {
			data := slices.Clone([][]byte{top.Build(t), leaf.Build(t), cache}[i])
			// The tables are in the first and the last kilobytes.
			for range min(seed, 4) {
				data[(len(data)+random.IntN(min(len(data), 2400))-min(len(data), 1200))%len(data)] = byte(random.IntN(256))
			}
			files[name] = &fstest.MapFile{Data: data}
		}
		l, err := NewImage(nodefs.New(files), func(string) string { return "" }).Start(Program{}).Load("libtop.so", nil)
		var texts []string
		if err == nil {
			texts = l.Strings(" text")
		}
		if seed == 0 && !slices.Equal(texts, top.Texts) {
			t.Fatalf("sound files give %q, %v", texts, err)
		}
	}
}
