package capture

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

const (
	cloudInitLog = "var/log/cloud-init-output.log"
	installing   = "Starting Amazon Elastic Fabric Adapter Installation Script\n"
)

func hostWithSecrets() fstest.MapFS {
	host := fstest.MapFS{"etc/containerd/config.toml": {Data: []byte("/etc/static/containerd.toml"), Mode: fs.ModeSymlink}}
	for name, content := range map[string]string{
		cloudInitLog:                 "+ TOKEN=hunter2\nNo space left on device\nError: failed to install EFA packages, exiting\n",
		"var/log/pods/hunter2/0.log": "hunter2",
		"etc/shadow":                 "root:hunter2:1",
		"etc/static/containerd.toml": "version = 3\nimports = ['/etc/containerd/conf.d/*.toml']\npassword = 'hunter2'\n",
		"etc/containerd/conf.d/cdi.toml": "[plugins.'io.containerd.cri.v1.runtime']\nenable_cdi = false\n" +
			"containerd.runtimes.runc.base_runtime_spec = '/etc/containerd/base.json'\n",
		"etc/containerd/base.json":       `{"process": {"env": ["TOKEN=hunter2"], "rlimits": [{"type": "RLIMIT_MEMLOCK", "soft": 65536, "hard": 65536}]}}`,
		"etc/containerd/certs.d/key.pem": "hunter2",
		"etc/crio/crio.conf.d/10-nri":    "[crio.nri]\nenable_nri = false\n",
		"etc/own/main.toml":              "imports = ['hunter2'\n",
		"etc/cdi/hunter2.yaml":           "kind: fabricwire.io/device\n",
	} {
		host[name] = &fstest.MapFile{Data: []byte(content)}
	}
	return host
}

// reportOn returns doctor's report as one line.
func reportOn(t *testing.T, node fs.FS, with doctor.Setup) string {
	t.Helper()
	var page strings.Builder
	testkit.Must(t, must(doctor.Node(node, with, doctor.NodeLayers)).Print(&page))
	return strings.Join(strings.Fields(page.String()), " ")
}

func reportOnCopy(t *testing.T, dir string) string {
	t.Helper()
	root, with := must(nodefs.Open(dir)), setup
	with.Views = must(ViewsOf(root, with.NRISocket))
	return reportOn(t, root, with)
}

func TestViewsGiveTheNodesFindingsAndNoSecret(t *testing.T) {
	host, dir := nodefs.New(hostWithSecrets()), t.TempDir()
	testkit.Must(t, CopyViews(host, []string{"/etc/own/main.toml"}, dir))
	for _, c := range []struct{ runtime, config, want string }{
		{"", "", "efa-installer-failed"},
		{"containerd://2.1.0", "", "cdi-disabled"},
		{"cri-o://1.34.0", "", "NRI is closed to plugins in CRI-O"},
		{"", "/etc/own/main.toml", "runtime-config-invalid"},
	} {
		with := setup
		with.Runtime, with.RuntimeConfig = c.runtime, c.config
		want, got := reportOn(t, host, with), reportOn(t, must(nodefs.Open(dir)), with)
		if got != want || !strings.Contains(got, c.want) {
			t.Errorf("%+v: the node gives\n%s\nand the copy\n%s", c, want, got)
		}
	}
	testkit.Must(t, filepath.WalkDir(dir, func(name string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(name); strings.Contains(name+string(content), "hunter2") {
			t.Errorf("the secret is in %s", name)
		}
		return err
	}))
}

func TestViewsDoNotPassAnUnreadFileOffAsEmpty(t *testing.T) {
	for base, want := range map[string]string{
		"cdi.toml":              "cannot read /etc/containerd/conf.d/cdi.toml: permission denied",
		"conf.d":                "cannot read /etc/containerd/conf.d: permission denied",
		"cloud-init-output.log": "cannot read /var/log/cloud-init-output.log: permission denied",
	} {
		dir := t.TempDir()
		testkit.Must(t, CopyViews(nodefs.New(faulty{hostWithSecrets(), base, func() error { return syscall.EACCES }}), nil, dir))
		if got := reportOnCopy(t, dir); !strings.Contains(got, want) {
			t.Errorf("no %q in\n%s", want, got)
		}
	}
}

func TestViewsAreNotTrustedPastARestartOfTheRuntime(t *testing.T) {
	dir := t.TempDir()
	testkit.Must(t, CopyViews(nodefs.New(hostWithSecrets()), nil, dir))
	socket := filepath.Join(dir, setup.NRISocket)
	testkit.Must(t, os.MkdirAll(filepath.Dir(socket), 0o755), os.WriteFile(socket, nil, 0o600))
	for started, want := range map[time.Duration]string{-time.Hour: "only a new pod sees a change", time.Hour: "the runtime has restarted since"} {
		testkit.Must(t, os.Chtimes(socket, time.Time{}, time.Now().Add(started)))
		if got := reportOnCopy(t, dir); !strings.Contains(got, want) || strings.Contains(got, "cdi-disabled") != (started < 0) {
			t.Errorf("with a runtime that started %s after the copy:\n%s", started, got)
		}
	}
}

func TestViewsReplaceOnlyAnEarlierCopy(t *testing.T) {
	host, dir := hostWithSecrets(), t.TempDir()
	testkit.Must(t, CopyViews(nodefs.New(host), nil, dir), os.Mkdir(dir+"/sys", 0o755))
	delete(host, "etc/containerd/conf.d/cdi.toml")
	testkit.Must(t, CopyViews(nodefs.New(host), nil, dir), os.Remove(dir+"/sys"))
	if got := reportOnCopy(t, dir); strings.Contains(got, "cdi-disabled") {
		t.Errorf("a deleted drop-in still counts:\n%s", got)
	}

	testkit.Must(t, os.Remove(filepath.Join(dir, viewsName)))
	if err := CopyViews(nodefs.New(host), nil, dir); err == nil {
		t.Error("a directory of other files was overwritten")
	}
}

func TestViewsWaitOnlyForAnInstallerThatIsAtWork(t *testing.T) {
	for _, c := range []struct {
		name, log string
		cards     bool
		// lastWrite is from the start of the wait.
		lastWrite, want time.Duration
	}{
		{name: "no run", log: "hello\n"},
		{name: "it has ended", log: installing + "EFA installation complete.\n"},
		{name: "the cards work", log: installing, cards: true},
		{name: "it died long ago", log: installing, lastWrite: -time.Hour},
		{name: "it falls silent", log: installing, lastWrite: -time.Second, want: 2 * time.Minute},
		{name: "it never ends", log: installing, lastWrite: time.Hour, want: installerPatience},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			host := fstest.MapFS{}
			if c.cards {
				host = machine("c5n.18xlarge")
			}
			host[cloudInitLog] = &fstest.MapFile{Data: []byte(c.log), ModTime: start.Add(c.lastWrite)}
			var notes []string
			AwaitInstaller(t.Context(), nodefs.New(host), func(note string) { notes = append(notes, note) })
			if waited := time.Since(start); waited != c.want || slices.Equal(notes, nil) != (c.want == 0) {
				t.Errorf("%s: it waited %s and said %q, want %s", c.name, waited, notes, c.want)
			}
		})
	}
}
