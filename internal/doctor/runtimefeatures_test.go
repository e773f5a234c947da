package doctor_test

import (
	"strings"

	"golang.org/x/text/encoding/unicode"

	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

const (
	cri2    = "[plugins.\"io.containerd.grpc.v1.cri\"]\n"
	cri3    = "[plugins.'io.containerd.cri.v1.runtime']\n"
	nri     = "[plugins.\"io.containerd.nri.v1.nri\"]\n"
	v2      = "version = 2\nimports = ['conf.d/*.toml']\n"
	v3      = "version = 3\nimports = ['/etc/containerd/conf.d/*.toml']\n"
	bothOn  = v2 + cri2 + "enable_cdi = true\n" + nri + "disable = false\n"
	dropIn  = "etc/containerd/conf.d/"
	crioDir = "etc/crio/crio.conf.d/"

	baseSpec = "etc/containerd/base.json"
	runcBase = "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc]\nbase_runtime_spec = '/" + baseSpec + "'\n"
)

func memlockSpec(limit string) string {
	return `{"process": {"env": ["TOKEN=hunter2"], "rlimits": [{"type": "RLIMIT_MEMLOCK", "soft": ` + limit + `, "hard": ` + limit + `}]}}`
}

func runs(runtime string) func(*doctor.Setup) {
	return func(s *doctor.Setup) { s.Runtime = runtime }
}

func inUTF16(text string) string {
	stored, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	return stored
}

func viaNRI(s *doctor.Setup) { s.InjectNRI = true }

var configScenarios = []scenario{
	{name: "CDI off", files: files{containerd: v3 + cri3 + "enable_cdi = false\n"}, want: []string{"error cdi-disabled: cri.v1.runtime"}},
	{
		name: "CDI off, with BOM, CRLF and comments", want: []string{"error cdi-disabled"},
		files: files{containerd: "\ufeff" + strings.ReplaceAll("# enable_cdi = true\n"+v3+cri3+"enable_cdi = false # for now\n", "\n", "\r\n")},
	},
	{name: "UTF-16 is no TOML", files: files{containerd: inUTF16(v3)}, want: []string{"warning runtime-config-invalid"}},
	{name: "CDI off by a dotted key", files: files{containerd: v3 + `plugins."io.containerd.cri.v1.runtime".enable_cdi = false`}, want: []string{"error cdi-disabled"}},
	{name: "containerd 2.4 has no CDI switch", files: files{containerd: v3 + cri3 + "enable_cdi = false\n"}, setup: runs("containerd://2.4.2")},
	{name: "CDI off under NRI injection", files: files{containerd: v3 + cri3 + "enable_cdi = false\n"}, setup: viaNRI},
	{name: "a drop-in turns CDI off", files: files{containerd: v3, dropIn + "9.toml": cri3 + "enable_cdi = false\n"}, want: []string{"error cdi-disabled: /etc/containerd/conf.d/9.toml"}},
	{name: "the last drop-in wins", files: files{containerd: v3, dropIn + "10.toml": cri3 + "enable_cdi = false\n", dropIn + "9.toml": cri3 + "enable_cdi = true\n"}},
	{name: "a drop-in that nothing imports", files: files{dropIn + "9.toml": cri3 + "enable_cdi = false\n"}},
	{name: "imports in a circle", files: files{containerd: v3, dropIn + "a.toml": "imports = ['../config.toml', 'a.toml']\n"}},
	{name: "import out of sight", files: files{containerd: "imports = ['/opt/x.toml']\n"}, want: []string{"info not-checked: /opt/x.toml is not there"}},
	{name: "1.7 with both on", files: files{containerd: bothOn}, setup: runs("containerd://1.7.27")},
	{
		name: "1.7 by default", files: files{containerd: v2, "run/nri": gone}, setup: runs("containerd://1.7.27"),
		want: []string{"error cdi-disabled: grpc.v1.cri", "warning nri-disabled: memlock"},
	},
	{name: "an old file of unknown version", files: files{containerd: v2, "run/nri": gone}, want: []string{"warning cdi-disabled: under containerd 1.7", "warning nri-disabled"}},
	{name: "an old file, but NRI listens by default", files: files{containerd: v2}},
	{
		name: "1.7 replaces a whole section", files: files{containerd: bothOn, dropIn + "gpu.toml": cri2 + "sandbox_image = 'x'\n"},
		setup: runs("containerd://1.7.27"), want: []string{"error cdi-disabled: gpu.toml"},
	},
	{name: "containerd 2 merges sections", files: files{containerd: bothOn, dropIn + "gpu.toml": cri2 + "sandbox_image = 'x'\n"}, setup: runs("containerd://2.1.4")},
	{name: "specs go where nothing reads", files: files{containerd: v3 + cri3 + "cdi_spec_dirs = ['/etc/cdi']\n"}, want: []string{"error cdi-dir-unread"}},
	{name: "no spec directories", files: files{containerd: v3 + cri3 + "cdi_spec_dirs = []\n"}, want: []string{"error cdi-dir-unread"}},
	{name: "/run is /var/run", files: files{containerd: v3 + cri3 + "cdi_spec_dirs = ['/run/cdi/']\n"}},
	{name: "NRI off", files: files{containerd: v3 + nri + "disable = true\n", nriSocket: ""}, want: []string{"warning nri-disabled: memlock"}},
	{name: "NRI off under NRI injection", files: files{containerd: v3 + nri + "disable_connections = true\n", nriSocket: ""}, setup: viaNRI, want: []string{"error nri-disabled"}},
	{name: "NRI off at the next restart", files: files{containerd: v3 + "disabled_plugins = ['io.containerd.nri.v1.nri']\n"}, want: []string{"warning nri-disabled: restarts"}},
	{name: "driver without NRI", setup: func(s *doctor.Setup) { s.NRISocket = "" }, want: []string{"warning nri-disabled: runs without NRI"}},
	{name: "NRI socket elsewhere", files: files{containerd: v3 + nri + "socket_path = '/run/x.sock'\n", "run/nri": gone}, want: []string{"warning nri-unreachable: /run/x.sock"}},
	{name: "NRI dead under NRI injection", files: files{nriSocket: ""}, setup: viaNRI, want: []string{"error nri-unreachable"}},
	{
		name: "plugin required node-wide", want: []string{"error nri-required-node-wide"},
		files: files{containerd: v3 + nri + "default_validator = {enable = true, required_plugins = ['fabricwire']}\n"},
	},
	{name: "broken TOML", files: files{containerd: v3 + "\n[plugins\n"}, want: []string{"warning runtime-config-invalid: config.toml:4"}},
	{name: "wrong type", files: files{containerd: v3 + cri3 + "enable_cdi = 'yes'\n"}, want: []string{"warning runtime-config-invalid: config.toml:4"}},
	{name: "no configuration", files: files{"etc": gone}, want: []string{"info not-checked: /etc/containerd/config.toml is not there"}},
	{name: "k3s", files: files{"var/lib/rancher/k3s/agent/etc/containerd/config.toml": v3 + cri3 + "enable_cdi = false\n"}, want: []string{"error cdi-disabled: k3s"}},
	{
		name: "configuration named by flag", files: files{"opt/c.toml": v3 + cri3 + "enable_cdi = false\n"},
		setup: func(s *doctor.Setup) { s.RuntimeConfig = "/opt/c.toml" }, want: []string{"error cdi-disabled: /opt/c.toml"},
	},
	{name: "a base spec lifts memlock", files: files{containerd: v3 + runcBase, baseSpec: memlockSpec("18446744073709551615")}},
	{name: "a base spec fixes memlock", files: files{containerd: v3 + runcBase, baseSpec: memlockSpec("65536")}, want: []string{"warning memlock-fixed: 65536 bytes"}},
	{name: "a base spec out of sight", files: files{containerd: v3 + runcBase}, want: []string{"info not-checked: base.json is not there"}},
	{name: "a broken base spec", files: files{containerd: v3 + runcBase, baseSpec: "{"}, want: []string{"info not-checked: no OCI spec"}},
	{
		name:  "the base spec of a runtime that is not the default",
		files: files{containerd: v3 + "[plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'nvidia'\n" + runcBase, baseSpec: memlockSpec("65536")},
	},
	{
		name: "CRI-O fixes memlock", want: []string{"warning memlock-fixed: 65536 bytes"},
		files: files{containerd: gone, "etc/crio/crio.conf": "[crio.runtime]\ndefault_ulimits = ['nofile=9:9', 'memlock=65536:131072']\n"},
	},
	{name: "CRI-O lifts memlock", files: files{containerd: gone, "etc/crio/crio.conf": "[crio.runtime]\ndefault_ulimits = ['memlock=-1:-1']\n"}},
	{name: "CRI-O by default", files: files{containerd: gone, "etc/crio/crio.conf": "[crio]\n"}},
	{
		name: "CRI-O drop-ins beside Docker's containerd", want: []string{"error cdi-dir-unread: CRI-O", "warning nri-disabled: 99-off"},
		files: files{
			containerd: "disabled_plugins = ['cri']\n", nriSocket: "", "etc/crio/crio.conf": "[crio.runtime]\ncdi_spec_dirs = ['/etc/cdi']\n",
			crioDir + "100-on": "[crio.nri]\nenable_nri = true\n", crioDir + "99-off": "[crio.nri]\nenable_nri = false\n",
		},
	},
	{
		name:  "CRI-O runs, and containerd's file is left over",
		files: files{containerd: v3 + cri3 + "enable_cdi = false\n", "run/crio/crio.sock": nodefs.LiveSocket, crioDir + "10": ""},
	},
}
