// Package dist_test builds a release from a copy of the checkout, and uses each of its files as a user would.
package dist_test

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// commitDate is that of the copy's only commit, in seconds since 1970.
const commitDate = "1700000000"

// release is a directory with the git repository "origin", and its clone "first" in which `make dist` has run.
type release string

func (r release) origin() string          { return filepath.Join(string(r), "origin") }
func (r release) checkout() string        { return filepath.Join(string(r), "first") }
func (r release) file(name string) string { return filepath.Join(r.checkout(), "dist", name) }

func (r release) binary(arch string) string { return r.file("fabricwire-linux-" + arch) }

// versioned returns the path of the file that has the version and then suffix in its name.
func (r release) versioned(t *testing.T, suffix string) string {
	return r.file("fabricwire-" + chartVersion(t) + suffix)
}

// stamp is what the binaries must report.
func (r release) stamp(t *testing.T) string {
	return "v" + chartVersion(t) + "+" + sh(t, r.checkout(), "git rev-parse HEAD")[:12]
}

func chartVersion(t *testing.T) string {
	t.Helper()
	match := regexp.MustCompile(`(?m)^version: (.+)\nappVersion: (.+)$`).FindStringSubmatch(read(t, "../../deploy/helm/fabricwire/Chart.yaml"))
	if match == nil || match[1] != match[2] {
		t.Fatalf("the chart's version and appVersion differ: %q", match)
	}
	return match[1]
}

var shared struct {
	release release
	built   bool
}

func TestMain(m *testing.M) {
	// Whatever was given to the make that runs this, or is set for git, must not reach the release.
	for _, name := range []string{"MAKEFLAGS", "MAKELEVEL", "SOURCE_DATE_EPOCH", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"} {
		_ = os.Unsetenv(name)
	}
	if err := chooseArchitectures(); err != nil {
		log.Fatal(err)
	}
	m.Run()
	if shared.release != "" {
		_ = os.RemoveAll(string(shared.release))
	}
}

// build returns the release that all tests share.
func build(t *testing.T) release {
	t.Helper()
	if testing.Short() {
		t.Skip("compiles the product for several architectures")
	}
	if shared.release == "" {
		testkit.Must(t, lab.Debian(t.Context(), "make", "git"))
		repository, err := lab.Repository()
		testkit.Must(t, err)
		dir, err := os.MkdirTemp("", "fabricwire-release")
		testkit.Must(t, err)
		shared.release = release(dir)
		// The working tree as it is, committed or not.
		sh(t, dir, `export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_DATE="@$3 +0000" GIT_COMMITTER_DATE="@$3 +0000"
			git init --quiet origin && cd origin
			git --work-tree="$1" add --all
			git -c user.name=test -c user.email=test@lab.invalid commit --quiet --message=release
			git tag "v$2"`, repository, chartVersion(t), commitDate)
		sh(t, dir, "umask 022; git clone --quiet origin first; make -C first dist")
		shared.built = true
	}
	if !shared.built {
		t.Fatal("make dist has failed in an earlier test")
	}
	return shared.release
}

// try runs a shell script in dir and returns its standard output. The error quotes its standard error.
func try(t *testing.T, dir, script string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.Command("sh", append([]string{"-ec", script, t.Name()}, args...)...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %q: %w\n%s%s", script, args, err, out, &stderr)
	}
	return string(out), err
}

// sh is try for a script that must succeed.
func sh(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	out, err := try(t, dir, script, args...)
	testkit.Must(t, err)
	return out
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	testkit.Must(t, err)
	return string(content)
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%.2000s", want, text)
		}
	}
}
