package lab

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
)

// ReleaseTags are the build tags of the Makefile's binaries.
const ReleaseTags = "grpcnotrace"

// Kit locates everything that a lab runs. It is made on the host, which has a compiler and a network,
// and travels into the lab as JSON.
type Kit struct {
	Repository string
	// Path lists the directories of the cluster's programs, with that of Kubernetes first.
	Path []string
	// CNI is the directory of the CNI plugins.
	CNI string
	// PastRelease is the directory with the binary and the chart of the Options' release.
	PastRelease string
	// HostDirs are those of the Options.
	HostDirs []string
	// Fabricwire, Probe and Busybox are static binaries.
	Fabricwire, Probe, Busybox string
}

// dirs returns the host's directories that every node must see.
func (k Kit) dirs() []string {
	return slices.Concat([]string{k.Repository, k.CNI, k.PastRelease}, k.Path, k.HostDirs)
}

// Prepare builds or finds whatever a lab with these options needs.
func Prepare(ctx context.Context, opts Options) (Kit, error) {
	opts = opts.withDefaults()
	kit, err := PrepareWithoutCluster(ctx)
	if err != nil {
		return Kit{}, err
	}
	kit.HostDirs = opts.HostDirs
	tools, packages := []string{"kubernetes-" + opts.Kubernetes, "etcd", "helm"}, []string{"iproute2"}
	if !opts.ControlPlaneOnly {
		tools, packages = append(tools, "containerd-"+opts.Containerd, "runc"), append(packages, "busybox-static")
		kit.Busybox = "/bin/busybox"
		if kit.CNI, err = Tool(ctx, "cni"); err != nil {
			return Kit{}, err
		}
	}
	if err := Debian(ctx, packages...); err != nil {
		return Kit{}, err
	}
	for _, name := range tools {
		dir, err := Tool(ctx, name)
		if err != nil {
			return Kit{}, err
		}
		kit.Path = append(kit.Path, dir)
	}
	if opts.PastRelease != (PastRelease{}) {
		if kit.PastRelease, err = opts.PastRelease.build(ctx, kit.Repository); err != nil {
			return Kit{}, err
		}
	}
	return kit, nil
}

// PrepareWithoutCluster builds only the checkout's own programs, which is enough for Isolate.
func PrepareWithoutCluster(ctx context.Context) (Kit, error) {
	repo, err := Repository()
	if err != nil {
		return Kit{}, err
	}
	bin := filepath.Join(repo, "bin", "lab")
	kit := Kit{Repository: repo, Fabricwire: filepath.Join(bin, "fabricwire"), Probe: filepath.Join(bin, "probe")}
	// Labs that start together write the same files.
	_, unlock, err := lockCache("fabricwire")
	if err != nil {
		return Kit{}, err
	}
	defer unlock()
	defer showElapsed("fabricwire")()
	return kit, errors.Join(
		goBuild(ctx, repo, false, "-tags", ReleaseTags, "-ldflags", "-s -w", "-o", kit.Fabricwire, "./cmd/fabricwire"),
		goBuild(ctx, filepath.Join(repo, "test"), false, "-ldflags", "-s -w", "-o", kit.Probe, "./cmd/probe"),
	)
}

// Repository returns the root of the checkout that holds the working directory.
func Repository() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "test", "tools", "etcd", "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("find the lab's tools: the working directory is not in a fabricwire checkout")
}
