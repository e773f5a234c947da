// Package linker finds shared libraries as glibc's dynamic linker does. It reads them and runs none of their code.
package linker

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

// ErrNotFound is the cause of a failure if no directory of the search has the file.
var ErrNotFound = errors.New("is not on the dynamic linker's path")

// defaultDirs are searched last. Each distribution builds some of them into its linker.
var defaultDirs = []string{"/lib/*-linux-*", "/usr/lib/*-linux-*", "/lib64", "/usr/lib64", "/lib", "/usr/lib"}

// Image is a root file system with an environment, in which programs start.
type Image struct {
	fsys        *nodefs.FS
	libraryPath []string
	preload     []string
	cache       map[string][]string
	defaults    []string
	files       map[string]*File
}

// NewImage reads the linker's configuration. Like the linker it goes by ld.so.cache, and not by ld.so.conf.
func NewImage(fsys *nodefs.FS, getenv func(string) string) *Image {
	im := &Image{fsys: fsys, cache: readCache(fsys), files: map[string]*File{}}
	if list := getenv("LD_LIBRARY_PATH"); list != "" {
		im.libraryPath = strings.Split(strings.ReplaceAll(list, ";", ":"), ":")
	}
	im.preload = strings.Fields(strings.ReplaceAll(getenv("LD_PRELOAD")+" "+hostfs.Optional(fsys, "etc/ld.so.preload"), ":", " "))
	im.defaults = im.Glob(defaultDirs...)
	// musl has no cache, and reads a list of directories.
	if im.Glob("/lib/ld-musl-*") != nil {
		im.defaults = append(im.defaults, "/usr/local/lib")
		for _, list := range im.Glob("/etc/ld-musl-*.path") {
			im.defaults = append(im.defaults, strings.Fields(strings.ReplaceAll(hostfs.Optional(fsys, list[1:]), ":", " "))...)
		}
	}
	return im
}

// Glob returns the absolute paths that match the patterns.
func (im *Image) Glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		names, _ := fs.Glob(im.fsys, nodefs.Name(pattern))
		for _, name := range names {
			paths = append(paths, "/"+name)
		}
	}
	return paths
}

// HasLibraries reports whether the linker's own directories hold any shared library.
func (im *Image) HasLibraries() bool {
	return slices.ContainsFunc(im.defaults, func(dir string) bool { return im.Glob(dir+"/lib*.so*") != nil })
}

// Program is what a process has before it loads a library.
type Program struct {
	// RPath is searched first, for every library. RunPath follows LD_LIBRARY_PATH, and serves only the program's own.
	RPath, RunPath []string
	// Brings are directories whose libraries the program loads by itself, so that others' need of them is met.
	Brings []string
}

// Process is a program with the libraries that it has loaded so far.
type Process struct {
	image  *Image
	main   *Library
	brings []string
	// loaded has each library under its soname, and under every name by which it was asked for.
	loaded map[string]*Library
}

// Library is a file that a process has loaded.
type Library struct {
	*File
	loader *Library
}

// Start returns a process that has loaded only what the image preloads.
func (im *Image) Start(program Program) *Process {
	main := &Library{File: &File{rpath: program.RPath, runPath: program.RunPath}}
	p := &Process{image: im, main: main, brings: program.Brings, loaded: map[string]*Library{}}
	for _, name := range im.preload {
		_, _ = p.Load(name, nil) // The linker only warns of a preload that fails.
	}
	return p
}

// Loaded returns the library of that name, or nil if the process has none.
func (p *Process) Loaded(name string) *Library { return p.loaded[name] }

// Load is dlopen, called by a library or, if by is nil, by the program. A failure leaves the process as it was.
func (p *Process) Load(name string, by *Library) (*Library, error) {
	before := maps.Clone(p.loaded)
	first, fresh, err := p.add(name, by, nil)
	// The linker goes breadth first, which decides whose search path finds a library that several need.
	for queue := []*Library{first}; err == nil && fresh && len(queue) > 0; queue = queue[1:] {
		var more []*Library
		more, err = p.addNeeds(queue[0])
		queue = append(queue, more...)
	}
	if err != nil {
		p.loaded = before
		return nil, err
	}
	return first, nil
}

// addNeeds returns the libraries that it was the first to load.
func (p *Process) addNeeds(l *Library) (added []*Library, _ error) {
	for _, name := range l.needs {
		needed, fresh, err := p.add(name, l, p.brings)
		if err != nil {
			// The cause is not wrapped, so that ErrNotFound always speaks of the library that was asked for.
			return nil, fmt.Errorf("%s needs %s, but %s", l.Path, name, err.Error())
		}
		for _, version := range l.versionNeeds[name] {
			if needed.versions != nil && !slices.Contains(needed.versions, version) {
				return nil, fmt.Errorf("%s needs version %s of %s, which is of another release", l.Path, version, needed.Path)
			}
		}
		if fresh {
			added = append(added, needed)
		}
	}
	return added, nil
}

func (p *Process) add(name string, by *Library, lastDirs []string) (_ *Library, fresh bool, _ error) {
	if l := p.loaded[name]; l != nil {
		return l, false, nil
	}
	if by == nil {
		by = p.main
	}
	for _, candidate := range p.candidates(name, by, lastDirs) {
		file, err := p.image.Open(candidate)
		if errors.Is(err, errPassedOver) {
			continue
		}
		if err != nil {
			return nil, false, err
		}
		l := &Library{file, by}
		p.loaded[name] = l
		if file.soname != "" && p.loaded[file.soname] == nil {
			p.loaded[file.soname] = l
		}
		return l, true, nil
	}
	return nil, false, fmt.Errorf("%s %w", name, ErrNotFound)
}

// candidates returns the paths that the linker tries, in its order.
func (p *Process) candidates(name string, by *Library, lastDirs []string) []string {
	if strings.Contains(name, "/") {
		return []string{name}
	}
	within := func(dirs []string) (paths []string) {
		for _, dir := range dirs {
			// An empty entry is the working directory. Joining would remove a "..", which may follow a link.
			paths = append(paths, cmp.Or(dir, ".")+"/"+name)
		}
		return paths
	}
	var inherited []string
	for l := by; l != nil && by.runPath == nil; l = l.loader {
		inherited = append(inherited, l.rpath...)
	}
	return slices.Concat(within(inherited), within(p.image.libraryPath), within(by.runPath),
		p.image.cache[name], within(p.image.defaults), within(lastDirs))
}
