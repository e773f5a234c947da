package delivery

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/moby/sys/mountinfo"

	"github.com/fabricwire/fabricwire/internal/host/atomicfile"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/nri"
)

const (
	// hostMounts is under the host's root.
	hostMounts  = "proc/1/mountinfo"
	mountsLimit = 64 << 20

	self = "/proc/self/exe"
)

// program is the copy of this binary that the runtime runs as the hook.
type program struct {
	file string
	// barred says why the runtime could never run it. A hook that cannot be run would fail every holder.
	barred func() error

	mu     sync.Mutex
	copied bool
}

func newProgram(host fs.FS, dir string, wanted bool) *program {
	return &program{file: filepath.Join(dir, nri.HookFile), barred: sync.OnceValue(func() error {
		if !wanted {
			return errors.New("the memlock hook is turned off")
		}
		context, _ := os.ReadFile("/proc/self/attr/current")
		if err := checkSELinux(host, string(context)); err != nil {
			return err
		}
		own, err := os.ReadFile("/proc/self/mountinfo")
		if err != nil {
			return err
		}
		resolved, err := filepath.EvalSymlinks(dir)
		if err != nil {
			return err
		}
		return checkExecutable(host, own, resolved)
	})}
}

// path makes the copy at its first use, so a node without cards has none, and again if it has been deleted.
func (p *program) path() (string, error) {
	if err := p.barred(); err != nil {
		return "", err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, err := os.Lstat(p.file); err == nil && p.copied {
		return p.file, nil
	}
	err := atomicfile.Copy(p.file, self, 0o755)
	if errors.Is(err, fs.ErrNotExist) {
		// A ledger that is being loaded takes an unfinished copy for a crash's, and deletes it.
		err = atomicfile.Copy(p.file, self, 0o755)
	}
	if err != nil {
		return "", fmt.Errorf("the memlock hook cannot be installed: %w", err)
	}
	p.copied = true
	return p.file, nil
}

// checkSELinux trusts only container-selinux, which gives the driver the type spc_t and lets the runtime
// run anything. Bottlerocket's policy turns that type into control_t, and lets it run only the system's programs.
func checkSELinux(host fs.FS, context string) error {
	if mode, _ := hostfs.Attribute(host, "sys/fs/selinux/enforce"); mode == "1" && !strings.Contains(context, ":spc_t:") {
		return errors.New("SELinux may keep the runtime from running a hook")
	}
	return nil
}

// checkExecutable looks at the host's mounts too, because runc drops noexec from a volume.
// It finds dir there by its place in its file system, since the host's path may have links in it.
func checkExecutable(host fs.FS, ownMounts []byte, dir string) error {
	own, err := mountinfo.GetMountsFromReader(bytes.NewReader(ownMounts), func(m *mountinfo.Info) (skip, stop bool) { return !within(dir, m.Mountpoint), false })
	if err != nil || len(own) == 0 {
		return errors.Join(fmt.Errorf("the mount of %s is not known", dir), err)
	}
	top := own[0]
	for _, m := range own {
		if len(m.Mountpoint) >= len(top.Mountpoint) {
			top = m
		}
	}
	place := filepath.Join(top.Root, strings.TrimPrefix(dir, top.Mountpoint))
	data, err := hostfs.Bytes(host, hostMounts, mountsLimit)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the host's mounts cannot be read: %w", err)
	}
	views, err := mountinfo.GetMountsFromReader(bytes.NewReader(data), func(m *mountinfo.Info) (skip, stop bool) {
		return m.Major != top.Major || m.Minor != top.Minor || !within(place, m.Root), false
	})
	if err != nil {
		return fmt.Errorf("the host's mounts cannot be read: %w", err)
	}
	for _, m := range append(views, top) {
		if slices.Contains(strings.Split(m.Options, ","), "noexec") {
			return fmt.Errorf("no hook can run from %s, which is mounted noexec", m.Mountpoint)
		}
	}
	return nil
}

func within(path, dir string) bool { return dir == "/" || strings.HasPrefix(path+"/", dir+"/") }
