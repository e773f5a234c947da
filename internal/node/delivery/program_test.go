package delivery

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestNoexecIsFoundOnTheHostsMountOfTheDirectory(t *testing.T) {
	const (
		dir  = "/var/lib/kubelet/plugins/fabricwire.io"
		root = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
		// The kubelet's directory is a link to /data/kubelet.
		own = "10 9 0:50 / / ro,noexec - overlay overlay rw\n11 10 8:2 /kubelet/plugins/fabricwire.io " + dir + " rw - xfs /dev/sda2 rw\n"
	)
	for name, c := range map[string]struct{ own, host, want string }{
		"an ordinary disk":            {own, root + "2 1 8:2 / /data rw,nosuid - xfs /dev/sda2 rw\n", ""},
		"noexec on the host alone":    {own, root + "2 1 8:2 / /data rw,noexec - xfs /dev/sda2 rw\n", "/data, which is mounted noexec"},
		"noexec on another disk":      {own, root + "2 1 8:3 / /var rw,noexec - xfs /dev/sda3 rw\n", ""},
		"noexec on another directory": {own, root + "2 1 8:2 /kube /tmp rw,noexec - xfs /dev/sda2 rw\n", ""},
		"a space in the path":         {own, root + `2 1 8:2 / /my\040data rw,noexec - xfs /dev/sda2 rw`, "/my data"},
		"outside a container":         {root + "2 1 8:2 / /var rw,noexec - xfs /dev/sda2 rw\n", "", "/var, which is mounted noexec"},
		"no mounts of the host's":     {own, "", ""},
		"no table":                    {own, "nonsense\n", "cannot be read"},
	} {
		host := fstest.MapFS{}
		if c.host != "" {
			host[hostMounts] = &fstest.MapFile{Data: []byte(c.host)}
		}
		err := checkExecutable(host, []byte(c.own), dir)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestOnlyContainerSELinuxIsTrustedToRunAHook(t *testing.T) {
	for _, c := range []struct {
		enforce, context string
		allowed          bool
	}{
		{"1", "system_u:system_r:spc_t:s0", true},
		{"1", "system_u:system_r:control_t:s0-s0:c0.c1023", false},
		{"0", "system_u:system_r:control_t:s0", true},
		{"", "cri-containerd.apparmor.d (enforce)", true},
	} {
		host := fstest.MapFS{"sys/fs/selinux/enforce": {Data: []byte(c.enforce)}}
		if err := checkSELinux(host, c.context); (err == nil) != c.allowed {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
