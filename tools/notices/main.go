// Command notices prints the licence, notice and patent files of all that is linked into fabricwire on the
// architectures that it is given. Run it in the root of the checkout.
//
// It is one file that imports only the standard library, so that the Dockerfile can run it without the rest of tools.
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

var (
	licenceFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|unlicense)`)
	noticeFile  = regexp.MustCompile(`(?i)^(notice|patents|copyright)`)
)

// goPackage is a part of what `go list -json` prints.
type goPackage struct {
	Dir      string
	Standard bool
	Module   struct {
		Path, Version, Dir string
		Main               bool
	}
}

// source is a module, or the standard library.
type source struct {
	root string
	// dirs holds the directories of its linked packages and all above them. Code that a module has
	// copied from elsewhere keeps its own licence in one of those.
	dirs map[string]bool
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("usage: notices GOARCH...")
	}
	sources, err := linked(os.Args[1:])
	if err != nil {
		log.Fatal(err)
	}
	text := []byte("fabricwire contains the software that is named below, under the terms that follow each name.\n")
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		terms, err := sources[name].terms()
		if err != nil {
			log.Fatalf("read the terms of %s: %v", name, err)
		}
		text = fmt.Appendf(text, "\n==== %s\n%s", name, terms)
	}
	if _, err := os.Stdout.Write(text); err != nil {
		log.Fatal(err)
	}
}

// linked returns the sources by name and version.
func linked(architectures []string) (map[string]source, error) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("go env GOROOT: %w", err)
	}
	sources := map[string]source{}
	for _, arch := range architectures {
		cmd := exec.Command("go", "list", "-deps", "-json=Dir,Standard,Module", "./cmd/fabricwire")
		cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch), os.Stderr
		out, err := cmd.Output()
		if err != nil {
			return nil, fmt.Errorf("list the packages for %s: %w", arch, err)
		}
		for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
			var p goPackage
			if err := decoder.Decode(&p); err != nil {
				return nil, fmt.Errorf("list the packages for %s: %w", arch, err)
			}
			if p.Module.Main {
				continue
			}
			name, root := p.Module.Path+" "+p.Module.Version, p.Module.Dir
			if p.Standard {
				name, root = "stdlib "+runtime.Version(), strings.TrimSpace(string(goroot))
			}
			if _, known := sources[name]; !known {
				sources[name] = source{root, map[string]bool{}}
			}
			dir, err := filepath.Rel(root, p.Dir)
			if err != nil {
				return nil, fmt.Errorf("find the module of %s: %w", p.Dir, err)
			}
			for ; !sources[name].dirs[dir]; dir = filepath.Dir(dir) {
				sources[name].dirs[dir] = true
			}
		}
	}
	return sources, nil
}

func (s source) terms() ([]byte, error) {
	var text []byte
	licensed := false
	for _, dir := range slices.Sorted(maps.Keys(s.dirs)) {
		entries, err := os.ReadDir(filepath.Join(s.root, dir))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			licence := licenceFile.MatchString(entry.Name())
			if entry.IsDir() || strings.HasSuffix(entry.Name(), ".go") || !licence && !noticeFile.MatchString(entry.Name()) {
				continue
			}
			name := filepath.Join(dir, entry.Name())
			content, err := os.ReadFile(filepath.Join(s.root, name))
			if err != nil {
				return nil, err
			}
			text = fmt.Appendf(text, "\n---- %s\n\n%s\n", filepath.ToSlash(name), content)
			licensed = licensed || licence && dir == "."
		}
	}
	if !licensed {
		return nil, errors.New(s.root + " has no licence file")
	}
	return text, nil
}
