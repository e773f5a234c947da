// Package elftest builds small but real shared libraries, with gcc.
package elftest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// Library describes a shared library.
type Library struct {
	Soname string
	// Version, if any, is that of all its symbols.
	Version string
	// Needs are linked in, and it needs the Version of each.
	Needs []Library
	// Texts are constant strings, and Symbols the names of variables that it exports.
	Texts, Symbols []string
	// It has one kind of search path at most.
	RPath, RunPath string
}

var built sync.Map

// Build returns the library's file.
func (l Library) Build(t testkit.T) []byte {
	t.Helper()
	key := fmt.Sprintf("%q", l)
	if content, ok := built.Load(key); ok {
		return content.([]byte)
	}
	dir, err := os.MkdirTemp("", "elftest")
	testkit.Must(t, err)
	defer func() { _ = os.RemoveAll(dir) }()
	write := func(name string, content []byte) string {
		testkit.Must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return name
	}
	var source strings.Builder
	args := []string{"-shared", "-fPIC", "-nostdlib", "-o", "out", "-Wl,-soname," + l.Soname, "source.c"}
	for _, symbol := range append([]string{l.marker()}, l.Symbols...) {
		fmt.Fprintf(&source, "int %s = 1;\n", symbol)
	}
	for i, text := range l.Texts {
		fmt.Fprintf(&source, "const char *text%d = %q;\n", i, text)
	}
	for i, need := range l.Needs {
		fmt.Fprintf(&source, "extern int %[1]s; int *need%[2]d = &%[1]s;\n", need.marker(), i)
		args = append(args, write(fmt.Sprintf("need%d.so", i), need.Build(t)))
	}
	if l.Version != "" {
		args = append(args, "-Wl,--version-script,"+write("versions", []byte(l.Version+" { *; };")))
	}
	if l.RPath != "" {
		args = append(args, "-Wl,--disable-new-dtags,-rpath,"+l.RPath)
	}
	if l.RunPath != "" {
		args = append(args, "-Wl,--enable-new-dtags,-rpath,"+l.RunPath)
	}
	write("source.c", []byte(source.String()))
	gcc := exec.Command("gcc", args...)
	gcc.Dir = dir
	if out, err := gcc.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", l.Soname, err, out)
	}
	content, err := os.ReadFile(filepath.Join(dir, "out"))
	testkit.Must(t, err)
	built.Store(key, content)
	return content
}

// marker is the symbol by which other libraries depend on this one.
func (l Library) marker() string { return fmt.Sprintf("of_%x", l.Soname) }
