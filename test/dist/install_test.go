package dist_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/probe"
)

// machine is a user's: the lab's node, with a Go toolchain, the release and a registry.
type machine struct {
	*lab.Lab
	release
	goroot, modules, buildCache string
	// registry is its host and port.
	registry string
}

func TestEachWayToInstallRunsTheMainJob(t *testing.T) {
	var options lab.Options
	if _, inside := lab.Inside(); !inside {
		r := build(t)
		testkit.Must(t, lab.Debian(t.Context(), "buildah", "libcap2-bin", "rpm", "systemd"))
		// The Dockerfile downloads more modules than a build needs, and the lab has no network.
		dirs := sh(t, r.checkout(), "go mod download; go env GOROOT GOMODCACHE GOCACHE")
		options.HostDirs = append(strings.Split(strings.TrimSpace(dirs), "\n"), string(r))
	}
	lab.Run(t, options, func(t *testing.T, l *lab.Lab) {
		dirs := l.Kit.HostDirs
		m := &machine{Lab: l, goroot: dirs[0], modules: dirs[1], buildCache: dirs[2], release: release(dirs[3])}
		for _, dir := range dirs[1:] {
			discardWrites(t, dir)
		}
		for name, value := range map[string]string{
			"PATH": m.goroot + "/bin:" + os.Getenv("PATH"), "GOMODCACHE": m.modules, "GOCACHE": m.buildCache, "GOPROXY": "off",
		} {
			t.Setenv(name, value)
		}
		// Under sudo, the clones belong to another user.
		sh(t, "/", "git config --global safe.directory '*'")
		m.startRegistry(t)

		t.Run("make push", m.push)
		t.Run("the packaged chart", m.packagedChart)
		t.Run("the plain manifest", m.plainManifest)
		t.Run("the Dockerfile", m.dockerfile)
		t.Run("go install", m.goInstall)
		t.Run("deb", func(t *testing.T) { m.usePackage(t, deb) })
		t.Run("rpm", func(t *testing.T) { m.usePackage(t, rpm) })
	})
}

// discardWrites covers a directory of the host with an overlay until the test ends.
func discardWrites(t *testing.T, dir string) {
	t.Helper()
	// Not t.TempDir, whose name may hold a comma. It is on the lab's tmpfs.
	layers, err := os.MkdirTemp("", "overlay")
	testkit.Must(t, err)
	sh(t, layers, "mkdir upper work")
	testkit.Must(t, unix.Mount("overlay", dir, "overlay", 0, "lowerdir="+dir+",upperdir="+layers+"/upper,workdir="+layers+"/work"))
	t.Cleanup(func() { testkit.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
}

// documented returns the install page's shell block that holds text, for the lab's registry and processor.
func (m *machine) documented(t *testing.T, text string) string {
	t.Helper()
	for block := range strings.SplitSeq(read(t, filepath.Join(m.checkout(), "docs", "install.md")), "```") {
		if script, ok := strings.CutPrefix(block, "sh\n"); ok && strings.Contains(script, text) {
			return strings.NewReplacer("registry.example.com", m.registry, "amd64", runtime.GOARCH).Replace(script)
		}
	}
	t.Fatalf("docs/install.md has no shell block with %q", text)
	return ""
}

// containerGetsDevices has containerd apply the spec that a binary has written.
func (m *machine) containerGetsDevices(t *testing.T) {
	t.Helper()
	out := m.Command(t, "ctr", "--namespace=k8s.io", "run", "--rm", "--device=fabricwire.io/device=efa", lab.WorkloadImage, "standalone", "/probe", "once")
	var view probe.View
	if err := json.Unmarshal([]byte(out), &view); err != nil || len(view.Nodes) != 32 || view.Nodes[0].Open != "ENXIO" {
		t.Errorf("want 32 usable nodes, got %s (%v)", out, err)
	}
}

func (m *machine) goInstall(t *testing.T) {
	bin := t.TempDir()
	// Only fabricwire comes through git. The flags are those that the build cache was filled with.
	sh(t, bin, `export GOBIN="$PWD" CGO_ENABLED=0 GOFLAGS="${GOFLAGS:--trimpath}" GIT_ALLOW_PROTOCOL=file
		export GOPROXY="file://$GOMODCACHE/cache/download" GOPRIVATE=github.com/fabricwire GOSUMDB=off
		git config --global "url.file://$1.insteadOf" https://github.com/fabricwire/fabricwire
		`+strings.Replace(m.documented(t, "go install"), "@latest", "@v"+chartVersion(t), 1), m.origin())
	contains(t, sh(t, bin, "./fabricwire --version"), " v"+chartVersion(t)+"\n")

	const spec = lab.CDIDir + "/go-install.yaml"
	sh(t, bin, `./fabricwire cdi generate --root "$1" --output "$2"`, lab.HardwareRoot, spec)
	defer os.Remove(spec)
	m.containerGetsDevices(t)
}
