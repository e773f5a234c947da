package vm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/test/lab"
)

// link is a guest's only network link, a tap device in the lab's network namespace. It is numbered from 0, as the guests are.
type link int

func (l link) tap() string   { return fmt.Sprintf("vm%d", l) }
func (l link) host() string  { return fmt.Sprintf("198.51.100.%d", 4*l+1) }
func (l link) guest() string { return fmt.Sprintf("198.51.100.%d", 4*l+2) }

// name is the guest's host name.
func (l link) name() string {
	if l == 0 {
		return lab.NodeName
	}
	return fmt.Sprintf("%s-%d", lab.NodeName, l+1)
}

// ownFiles is the directory on the disk whose contents this guest copies to its root at each boot.
func (l link) ownFiles() string { return "/etc/lab/guests/" + l.name() }

func (l link) create(ctx context.Context) error {
	// The lab's own /dev has no tun device.
	err := errors.Join(os.MkdirAll("/dev/net", 0o755), unix.Mknod("/dev/net/tun", unix.S_IFCHR|0o600, int(unix.Mkdev(10, 200))))
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("create /dev/net/tun: %w", err)
	}
	for _, args := range [][]string{
		{"tuntap", "add", l.tap(), "mode", "tap"},
		{"addr", "add", l.host() + "/30", "dev", l.tap()},
		{"link", "set", l.tap(), "up"},
	} {
		if _, err := run(ctx, "", "ip", args...); err != nil {
			return err
		}
	}
	// The lab routes between the guests. The setting belongs to its network namespace.
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o644)
}
