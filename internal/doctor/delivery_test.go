package doctor_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/doctor/capture"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestDeliveryIsJudgedAlikeOnANodeAndInTheDriversCopy(t *testing.T) {
	const old, recent = "containerd://1.7.27", "containerd://2.1.4"
	for name, c := range map[string]struct {
		runtime string
		files   files
		fault   string
		guessed bool
		origin  grant.Origin
	}{
		"containerd 2":                  {recent, nil, "", false, grant.Inherited},
		"containerd 2 without a file":   {recent, files{containerd: gone, "etc/hosts": ""}, "", false, grant.UnknownOrigin},
		"1.7 with CDI on":               {old, files{containerd: bothOn}, "", false, grant.Inherited},
		"1.7 as it comes":               {old, files{containerd: v2}, "cdi-disabled", false, grant.Inherited},
		"1.7 without a file":            {old, files{containerd: gone, "etc/hosts": ""}, "cdi-disabled", true, grant.Inherited},
		"1.7 with /etc out of sight":    {old, files{"etc": gone}, "", false, grant.UnknownOrigin},
		"an old file, version unknown":  {"", files{containerd: v2}, "cdi-disabled", true, grant.Inherited},
		"no file, version unknown":      {"", files{containerd: gone, "etc/hosts": ""}, "", false, grant.UnknownOrigin},
		"k3s beside a leftover file":    {"containerd://2.1.4-k3s1", files{containerd: v3 + cri3 + "enable_cdi = false\n"}, "", false, grant.UnknownOrigin},
		"another spec directory":        {recent, files{containerd: v3 + cri3 + "cdi_spec_dirs = ['/etc/cdi']\n"}, "cdi-dir-unread", false, grant.Inherited},
		"a base spec with memlock":      {recent, files{containerd: v3 + runcBase, baseSpec: memlockSpec("65536")}, "", false, grant.Configured},
		"a base spec without":           {recent, files{containerd: v3 + runcBase, baseSpec: `{"ociVersion": "1.0.2"}`}, "", false, grant.Inherited},
		"a base spec that is not there": {recent, files{containerd: v3 + runcBase}, "", false, grant.UnknownOrigin},
		"CRI-O with a limit": {
			"cri-o://1.35.0", files{containerd: gone, crioDir + "10": "[crio.runtime]\ndefault_ulimits = ['memlock=-1:-1']\n"}, "", false, grant.Configured,
		},
	} {
		node, setup := scenario{files: c.files, setup: runs(c.runtime)}.build(t)
		dir := t.TempDir()
		testkit.Must(t, capture.CopyViews(node, nil, dir))
		copied, err := nodefs.Open(dir)
		testkit.Must(t, err)
		for where, root := range map[string]fs.FS{"on the node": node, "in the copy": copied} {
			got := doctor.JudgeDelivery(root, setup, false)
			if got.Fault.Code != c.fault || got.Guessed != c.guessed || got.Memlock != c.origin || got.OffByDefault != (c.runtime == old) ||
				got.Undecided != (name == "no file, version unknown") {
				t.Errorf("%s, %s: got %+v", name, where, got)
			}
		}
		if kept, _ := os.ReadFile(filepath.Join(dir, baseSpec)); strings.Contains(string(kept), "hunter2") {
			t.Errorf("%s: the copy has %s", name, kept)
		}
	}
}
