// Package access gives the node plugin its one capability, and explains a
// permission error in terms of what to change.
package access

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// Explain adds who was denied and the fix to a permission error. It returns any
// other error unchanged.
func Explain(err error) error {
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	context, _ := os.ReadFile("/proc/self/attr/current")
	return process{
		uid: os.Geteuid(), gid: os.Getegid(),
		overrides: hasOverride(),
		context:   strings.TrimRight(string(context), "\x00\n"),
	}.explain(err)
}

type process struct {
	uid, gid  int
	overrides bool
	// context is the label from whichever security module is active.
	context string
}

func (p process) explain(err error) error {
	who := fmt.Sprintf("running as uid %d, gid %d", p.uid, p.gid)
	selinux := strings.Count(p.context, ":") >= 2
	if selinux {
		who += ", SELinux context " + p.context
	}
	const capabilityFix = "add DAC_OVERRIDE to the container's capabilities and start the binary directly, not through a shell; " +
		"if the image lost its file capability, run as uid 0 with no capabilities"
	const selinuxFix = "set the container's seLinuxOptions.type to one that may use this path, such as spc_t " +
		"(`ausearch -m avc` on the node shows the denial)"
	modeBitsAllow := p.overrides || p.uid == 0
	switch {
	case modeBitsAllow && selinux:
		return fmt.Errorf("%w (%s): denied by SELinux. Fix: %s", err, who, selinuxFix)
	case p.overrides:
		return fmt.Errorf("%w (%s, with CAP_DAC_OVERRIDE). Fix: allow this path in the security profile that confines the process (%s)", err, who, p.context)
	case p.uid == 0:
		return fmt.Errorf("%w (%s, without CAP_DAC_OVERRIDE). Fix: give the path to root or group 0, or add DAC_OVERRIDE to the container's capabilities", err, who)
	}
	return fmt.Errorf("%w (%s, without CAP_DAC_OVERRIDE). Fix: %s", err, who, capabilityFix)
}
