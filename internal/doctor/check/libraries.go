package check

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// providers names rdma-core's provider for each kernel driver.
var providers = map[string]string{
	"efa": "efa", "mlx5_core": "mlx5", "mlx5_core.sf": "mlx5", "mlx4_core": "mlx4", "bnxt_en": "bnxt_re", "ice": "irdma", "i40e": "irdma",
	"erdma": "erdma", "mana": "mana", "hfi1": "hfi1verbs", "cxgb4": "cxgb4", "qede": "qedr", "ionic": "ionic",
}

// systemDirs are searched by every dynamic linker.
var systemDirs = []string{"lib", "lib64", "usr/lib", "usr/lib64", "lib/*-linux-*", "usr/lib/*-linux-*"}

// launcherDirs are where AWS's packages go. Programs reach them by their run path.
var launcherDirs = []string{"usr/local/lib", "usr/local/lib64", "opt/amazon/*/lib", "opt/amazon/*/lib64", "opt/amazon/*/lib/*-linux-*", "opt/aws-ofi-nccl/lib", "opt/aws-ofi-nccl/*/lib"}

// librarySet is the names of the shared libraries that a program could load.
type librarySet []string

func (s librarySet) has(prefix string) bool {
	return slices.ContainsFunc(s, func(name string) bool { return strings.HasPrefix(name, prefix) })
}

func (c *container) findLibraries() (found librarySet) {
	patterns := slices.Concat(systemDirs, launcherDirs, strings.Split(c.getenv("LD_LIBRARY_PATH"), ":"))
	if prefix := c.getenv("CONDA_PREFIX"); prefix != "" {
		patterns = append(patterns, prefix+"/lib")
	}
	configs, _ := fs.Glob(c.fsys, "etc/ld.so.conf.d/*.conf")
	for _, config := range append(configs, "etc/ld.so.conf") {
		for line := range strings.Lines(hostfs.Optional(c.fsys, config)) {
			if line, _, _ = strings.Cut(line, "#"); path.IsAbs(strings.TrimSpace(line)) {
				patterns = append(patterns, strings.TrimSpace(line))
			}
		}
	}
	for _, pattern := range patterns {
		dirs, _ := fs.Glob(c.fsys, nodefs.Name(pattern))
		for _, dir := range dirs {
			for _, dir := range []string{dir, dir + "/libibverbs"} {
				names, _ := hostfs.List(c.fsys, dir)
				found = append(found, slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, ".so") })...)
			}
		}
	}
	return found
}

func providerOf(d device.Device) string {
	if d.KernelDriver == "" {
		return map[device.Type]string{device.RoCE: "rxe", device.IWARP: "siw"}[d.Type]
	}
	return providers[d.KernelDriver]
}

func (c *container) libraries() (findings []finding.Finding) {
	if !c.efa && !c.other {
		return nil
	}
	const subject = "provider libraries"
	found := c.findLibraries()
	if len(found) == 0 {
		return []finding.Finding{finding.NotChecked(subject, "this image has no shared libraries, so it is not the one that runs the job").
			WithFix("Run check in the workload's own image.")}
	}
	needed := map[string]bool{"efa": c.efa}
	for _, d := range c.devices {
		if provider := providerOf(d); provider != "" {
			needed[provider] = true
		} else {
			findings = append(findings, finding.NotChecked(subject, "the provider for %s (driver %s) is not known", d.IBName, cmp.Or(d.KernelDriver, "none")).
				WithFix("See whether `ibv_devices` lists it."))
		}
	}
	var missing []string
	for provider, need := range needed {
		if need && !found.has("lib"+provider+".so") && !found.has("lib"+provider+"-rdmav") {
			missing = append(missing, "lib"+provider)
		}
	}
	if !found.has("libibverbs.so") {
		missing = append(missing, "libibverbs")
	}
	if slices.Sort(missing); missing != nil {
		findings = append(findings, finding.New(finding.Error, "provider-missing", "the image lacks %s, so its programs skip the devices without a word", strings.Join(missing, " and ")).
			WithFix("Install rdma-core in the image (ibverbs-providers on Debian and Ubuntu), or put its directory in LD_LIBRARY_PATH."))
	}
	const installer = "Run AWS's EFA installer with --skip-kmod in the image, or put the library's directory in LD_LIBRARY_PATH."
	if c.efa && !found.has("libfabric.so") {
		findings = append(findings, finding.New(finding.Warning, "libfabric-missing", "no libfabric was found, through which MPI and NCCL reach EFA").WithFix(installer))
	}
	if c.efa && found.has("libnccl.so") && !found.has("libnccl-net") && !path.IsAbs(c.getenv("NCCL_NET_PLUGIN")) {
		findings = append(findings, finding.New(finding.Error, "nccl-plugin-missing", "the image has NCCL but not aws-ofi-nccl's libnccl-net, so NCCL uses TCP").WithFix(installer))
	}
	return findings
}
