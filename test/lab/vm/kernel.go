package vm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/test/lab"
)

// bootModules are what the initramfs needs to mount the disk, guestModules the
// rest. Their dependencies are found from the modules themselves.
var (
	bootModules  = []string{"virtio_blk", "crc32c_generic", "ext4"}
	guestModules = []string{
		"virtio_net", "veth", "bridge", "macvlan", "ipvlan", "sch_netem", "overlay", "crc32_generic", "configfs",
		"ib_uverbs", "ib_umad", "rdma_ucm", "rdma_rxe",
	}
)

// kernelPackages are tried in order. Pods with user namespaces need idmapped
// tmpfs mounts, from Linux 6.3, which Debian 12 has only in the first.
var kernelPackages = []string{"linux-image-6.12-amd64", "linux-image-amd64"}

// fetchKernel returns a cached directory that holds vmlinuz, an initramfs, and
// under root/ the guest's modules. The package is unpacked, never installed.
func fetchKernel(ctx context.Context) (string, error) {
	pkg, err := kernelPackage(ctx)
	if err != nil {
		return "", err
	}
	recipe := sha256.Sum256(fmt.Append(nil, bootModules, guestModules, initramfsScript))
	return lab.Cached(fmt.Sprintf("%s-%x", pkg, recipe[:6]), func(dir string) error {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		unpacked := filepath.Join(dir, "unpacked")
		if _, err := run(ctx, dir, "apt-get", "download", pkg); err != nil {
			return err
		}
		if _, err := run(ctx, dir, "sh", "-ec", "dpkg-deb -x *.deb unpacked; rm *.deb; mv unpacked/boot/vmlinuz-* vmlinuz"); err != nil {
			return err
		}
		modules, err := indexModules(unpacked)
		if err != nil {
			return err
		}
		release := strings.TrimPrefix(pkg, "linux-image-")
		if err := modules.unpack(ctx, guestModules, filepath.Join(dir, "root/lib/modules", release)); err != nil {
			return err
		}
		if _, err := run(ctx, dir, "depmod", "-b", "root", release); err != nil {
			return err
		}
		if err := writeInitramfs(ctx, dir, modules); err != nil {
			return err
		}
		return os.RemoveAll(unpacked)
	})
}

var imageDependency = regexp.MustCompile(`Depends: (linux-image-\S+)`)

func kernelPackage(ctx context.Context) (string, error) {
	for _, meta := range kernelPackages {
		// apt-cache fails for a name that this release lacks.
		out, _ := run(ctx, "", "apt-cache", "depends", meta)
		if match := imageDependency.FindStringSubmatch(out); match != nil {
			return match[1], nil
		}
	}
	return "", fmt.Errorf("apt knows none of %v: the virtual machine needs Debian on amd64, after apt-get update", kernelPackages)
}

func writeInitramfs(ctx context.Context, dir string, modules moduleIndex) error {
	root := &tree{dir: filepath.Join(dir, "initramfs.d")}
	root.copy("/bin/busybox", "/bin/busybox")
	root.write("/init", initramfsScript, 0o755)
	if err := errors.Join(root.err, modules.unpack(ctx, bootModules, root.path("/modules"))); err != nil {
		return err
	}
	if _, err := run(ctx, root.dir, "sh", "-c", "find . | busybox cpio -o -H newc > ../initramfs"); err != nil {
		return err
	}
	return os.RemoveAll(root.dir)
}

// moduleIndex maps a module's name to its file.
type moduleIndex map[string]string

func indexModules(dir string) (moduleIndex, error) {
	index := moduleIndex{}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if name, _, ok := strings.Cut(entry.Name(), ".ko"); ok {
			index[strings.ReplaceAll(name, "-", "_")] = path
		}
		return nil
	})
	return index, err
}

// unpack writes the named modules and their dependencies to dir, uncompressed,
// under file names that sort in load order.
func (index moduleIndex) unpack(ctx context.Context, names []string, dir string) error {
	var order []string
	var visit func(names []string) error
	visit = func(names []string) error {
		for _, name := range names {
			file, ok := index[strings.ReplaceAll(name, "-", "_")]
			if !ok || slices.Contains(order, file) {
				continue // built in, or already listed
			}
			depends, err := run(ctx, "", "modinfo", "-F", "depends", file)
			if err != nil {
				return err
			}
			if err := visit(strings.Split(strings.TrimSpace(depends), ",")); err != nil {
				return err
			}
			order = append(order, file)
		}
		return nil
	}
	if err := visit(names); err != nil {
		return err
	}
	out := &tree{dir: dir}
	for i, file := range order {
		content, err := run(ctx, "", "xz", "--decompress", "--stdout", "--force", file)
		if err != nil {
			return err
		}
		out.write(fmt.Sprintf("%02d/%s", i, strings.TrimSuffix(filepath.Base(file), ".xz")), content, 0o644)
	}
	return out.err
}
