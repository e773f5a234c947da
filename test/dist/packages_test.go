package dist_test

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// packager holds the scripts of a package manager, to which $1 is the package's file.
type packager struct {
	suffix, install, verify, remove string
	// notices and zsh are directories.
	notices, zsh string
}

var (
	// The lab's /var/lib is empty, so both start without a database. Slim images have dpkg leave documents out.
	deb = packager{
		suffix:  ".deb",
		install: `mkdir -p /var/lib/dpkg; dpkg --path-include='*' --install "$1"`,
		verify:  "dpkg --verify fabricwire", remove: "dpkg --remove fabricwire",
		notices: "/usr/share/doc/fabricwire", zsh: "/usr/share/zsh/vendor-completions",
	}
	// No rpm provides /bin/sh here.
	rpm = packager{
		suffix:  ".rpm",
		install: `rpm --reinstall --nodeps --force-debian "$1"`,
		verify:  "rpm --verify --nodeps fabricwire", remove: "rpm --erase --force-debian fabricwire",
		notices: "/usr/share/licenses/fabricwire", zsh: "/usr/share/zsh/site-functions",
	}
)

const unit = "fabricwire-cdi.service"

func (m *machine) usePackage(t *testing.T, p packager) {
	discardWrites(t, "/usr")
	// Whatever the host has installed by hand would come first.
	sh(t, "/", "rm -f /usr/local/bin/fabricwire /usr/local/bin/kubectl-fabricwire")
	file := m.versioned(t, "-"+runtime.GOARCH+p.suffix)
	sh(t, "/", p.install, file)
	if out := sh(t, "/", p.verify); out != "" {
		t.Errorf("%s: %s", p.verify, out)
	}
	sh(t, "/", `cmp "$1/THIRD-PARTY-NOTICES" "$2"`, p.notices, m.file("THIRD-PARTY-NOTICES"))
	contains(t, sh(t, "/", "/usr/bin/fabricwire --version; /usr/bin/kubectl-fabricwire --version"), "fabricwire version "+m.stamp(t))
	contains(t, sh(t, "/", "kubectl fabricwire --all"), lab.NodeName)
	contains(t, sh(t, "/", "kubectl __complete fabricwire sta"), "status")
	contains(t, sh(t, "/", `bash -c '. /usr/share/bash-completion/completions/fabricwire; complete -p fabricwire'`), "__start_fabricwire")
	contains(t, read(t, p.zsh+"/_fabricwire"), "#compdef fabricwire")
	contains(t, read(t, "/usr/share/fish/vendor_completions.d/fabricwire.fish"), "complete -c fabricwire")

	// The lab has no service manager; test/vm runs the unit under one.
	sh(t, "/", "systemd-analyze verify --man=no "+unit)
	text := read(t, "/usr/lib/systemd/system/"+unit)
	setting := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + `=(.*)$`).FindStringSubmatch(text)[1]
	}
	environment := "export FABRICWIRE_ROOT=" + lab.HardwareRoot + " FABRICWIRE_HOOK_PATH=/usr/bin/fabricwire " + setting("Environment") + "\n"
	sh(t, "/", environment+setting("ExecStartPre"))
	m.containerGetsDevices(t)
	sh(t, "/", environment+setting("ExecStopPost"))

	const enabled = "/etc/systemd/system/multi-user.target.wants/" + unit
	sh(t, "/", `test ! -L "$1"; systemctl enable `+unit, enabled)
	calls := recordSystemctl(t)
	sh(t, "/", p.install+`; test -L "$2"`, file, enabled)
	if got := calls(); !strings.Contains(got, "try-restart "+unit) || strings.Contains(got, "stop") {
		t.Errorf("an upgrade has told systemd:\n%s", got)
	}
	sh(t, "/", p.remove+`; test ! -L "$1"; test ! -e /usr/bin/fabricwire; test ! -e "$2"`, enabled, p.notices)
	contains(t, calls(), "stop "+unit)
}

// recordSystemctl makes systemd seem to run. systemctl still changes unit files, and calls returns all that it was told.
func recordSystemctl(t *testing.T) (calls func() string) {
	dir := t.TempDir()
	log := filepath.Join(dir, "calls")
	script := "#!/bin/sh\necho \"$*\" >> '" + log + "'\nSYSTEMD_OFFLINE=1 exec /usr/bin/systemctl.real \"$@\"\n"
	sh(t, "/", "mv /usr/bin/systemctl /usr/bin/systemctl.real; mkdir -p /run/systemd/system")
	t.Cleanup(func() { testkit.Must(t, os.RemoveAll("/run/systemd")) })
	testkit.Must(t, os.WriteFile("/usr/bin/systemctl", []byte(script), 0o755))
	return func() string { return read(t, log) }
}
