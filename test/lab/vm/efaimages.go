package vm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/fabricwire/fabricwire/test/lab"
)

// Stack is the user space of an image for EFA. Each has busybox, fi_info, fi_pingpong and the ibv_* programs,
// and the providers for EFA and soft-RoCE. It runs as uid 1234.
type Stack string

const (
	// Libfabric1 is Debian's libfabric, 1.17 in Debian 12, and its rdma-core.
	Libfabric1 Stack = "libfabric1"
	// Libfabric2 is conda-forge's libfabric 2 and its rdma-core, under /opt/conda and in the linker's cache.
	// conda-forge has no fi_* programs, so those are still Debian's. It needs micromamba.
	Libfabric2 Stack = "libfabric2"

	condaPrefix = "/opt/conda"
)

var condaPackages = []string{"libfabric=2.6"}

// Image is the stack's name on the nodes of StartEFACluster.
func (s Stack) Image() string { return "lab.invalid/efa:" + string(s) }

// Root is the directory with its files in the guest of StartEFAGuest.
func (s Stack) Root() string { return "/images/" + string(s) }

// fetchLibfabric2 returns a cached directory whose subdirectory conda is made to run at condaPrefix.
func fetchLibfabric2(ctx context.Context) (string, error) {
	recipe := sha256.Sum256(fmt.Append(nil, condaPackages, condaPrefix))
	return lab.Cached(fmt.Sprintf("libfabric2-%x", recipe[:6]), func(dir string) error {
		if _, err := exec.LookPath("micromamba"); err != nil {
			return errors.New("libfabric 2 comes from conda-forge: put micromamba on the path")
		}
		_, err := run(ctx, "", "micromamba", append([]string{
			"create", "--yes", "--quiet", "--prefix", filepath.Join(dir, "conda"), "--relocate-prefix", condaPrefix,
			"--override-channels", "--channel", "conda-forge",
		}, condaPackages...)...)
		return err
	})
}

// install adds the stack's files to root.
func (s Stack) install(ctx context.Context, root *tree, kit lab.Kit, opts EFAOptions) {
	root.install(ctx, "fi_info", "fi_pingpong", "ibv_devices", "ibv_devinfo", "ibv_rc_pingpong", "ibv_ud_pingpong",
		libDir+"/libgcc_s.so.1") // loaded by pthread_cancel
	root.installBusybox(ctx)
	root.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\njob:x:1234:1234::/tmp:/bin/sh\n", 0o644)
	root.mkdir("/dev", "/proc", "/sys", "/tmp")
	// AWS's installer puts them there.
	for _, program := range []string{"fi_info", "fi_pingpong"} {
		root.symlink("/opt/amazon/efa/bin/"+program, "/bin/"+program)
	}
	if opts.MPI {
		installMPI(ctx, root, filepath.Join(kit.Repository, mpiLink))
	}
	if s == Libfabric2 {
		installLibfabric2(ctx, root, filepath.Join(kit.Repository, libfabric2Link, "conda"))
		return
	}
	for _, provider := range []string{"efa", "rxe"} {
		libraries, _ := filepath.Glob(libDir + "/libibverbs/lib" + provider + "-*.so")
		root.install(ctx, libraries...)
		root.write("/etc/libibverbs.d/"+provider+".driver", "driver "+provider+"\n", 0o644)
	}
}

// installLibfabric2 replaces Debian's libraries with those of a conda environment.
func installLibfabric2(ctx context.Context, root *tree, environment string) {
	// conda-forge builds for an older glibc, in which these were more than stubs.
	root.install(ctx, "/lib/x86_64-linux-gnu/libpthread.so.0", "/lib/x86_64-linux-gnu/librt.so.1", "/lib/x86_64-linux-gnu/libdl.so.2",
		"/lib/x86_64-linux-gnu/libm.so.6")
	root.mkdir(condaPrefix)
	root.write("/etc/ld.so.conf", condaPrefix+"/lib\n", 0o644)
	root.create("/", func(dir string) error {
		const script = `rm lib/*/libfabric.* lib/*/libibverbs.* lib/*/libefa.* lib/*/librdmacm.*
			(cd "$1"; cp -a --parents etc/libibverbs.d lib/libibverbs lib/lib*.so* "$2")
			rm -f "$2"/lib/lib*san.so*
			ldconfig -r .`
		_, err := run(ctx, dir, "sh", "-ec", script, "sh", environment, root.path(condaPrefix))
		return err
	})
}
