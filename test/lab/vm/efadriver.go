package vm

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/fabricwire/fabricwire/test/lab"
)

//go:embed efadriver.sh
var efaDriverScript string

var headersDependency = regexp.MustCompile(`Depends: (linux-(?:headers|kbuild)-\S+)`)

// buildEFADriver returns a cached directory with efa.ko for the guest's kernel. Debian leaves the driver out,
// so it is built, unchanged, from Debian's source of that kernel.
func buildEFADriver(ctx context.Context) (string, error) {
	image, err := kernelPackage(ctx)
	if err != nil {
		return "", err
	}
	release := strings.TrimPrefix(image, "linux-image-")
	recipe := sha256.Sum256([]byte(efaDriverScript))
	return lab.Cached(fmt.Sprintf("efa-driver-%s-%x", release, recipe[:6]), func(dir string) error {
		if err := lab.Debian(ctx, "gcc", "make", "libelf1"); err != nil {
			return err
		}
		headers := "linux-headers-" + release
		depends, err := run(ctx, "", "apt-cache", "depends", headers)
		if err != nil {
			return err
		}
		packages := []string{headers, "linux-source-" + strings.Join(strings.Split(release, ".")[:2], ".")}
		for _, match := range headersDependency.FindAllStringSubmatch(depends, -1) {
			packages = append(packages, match[1])
		}
		build := filepath.Join(dir, "build")
		if err := download(ctx, build, packages...); err != nil {
			return err
		}
		if _, err := run(ctx, build, "sh", "-ec", efaDriverScript, "sh", release); err != nil {
			return err
		}
		return os.RemoveAll(build)
	})
}

// download unpacks Debian's packages in dir, without their dependencies.
func download(ctx context.Context, dir string, packages ...string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	const script = `apt-get download "$@"; for deb in *.deb; do dpkg-deb -x "$deb" .; rm "$deb"; done`
	_, err := run(ctx, dir, "sh", append([]string{"-ec", script, "sh"}, packages...)...)
	return err
}

// installEFADriver adds the module to those of root, and has it loaded at each boot.
func installEFADriver(ctx context.Context, root *tree, driverDir string) {
	root.create("/lib/modules", func(modules string) error {
		const script = `release=$(ls); cp "$1" "$release"; depmod -b ../.. "$release"`
		_, err := run(ctx, modules, "sh", "-ec", script, "sh", filepath.Join(driverDir, "efa.ko"))
		return err
	})
	root.write("/etc/lab/at-boot.sh", "modprobe efa\n", 0o644)
}
