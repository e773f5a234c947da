package doctor

import (
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// Host judges the operating system's set-up. It reads cloud-init's logs, so call
// it when the snapshot changes rather than in a loop.
func Host(fsys fs.FS, s device.Snapshot) []finding.Finding {
	s = s.Fabric()
	return slices.Concat(installer(fsys, s), netnsMode(s), hugePages(fsys, s), peerMemory(fsys, s), selinux(fsys))
}

func netnsMode(s device.Snapshot) []finding.Finding {
	if !s.ExclusiveNetns || len(s.Devices) == 0 {
		return nil
	}
	return []finding.Finding{finding.New(finding.Error, "netns-exclusive",
		"the RDMA subsystem is in netns mode exclusive, so only pods with hostNetwork see the devices").
		WithFix("Remove `options ib_core netns_mode=0` from /etc/modprobe.d and reboot, or run `rdma system set netns shared` before any pod starts.")}
}

func hugePages(fsys fs.FS, s device.Snapshot) []finding.Finding {
	if usable, _ := countEFAs(s); usable == 0 {
		return nil
	}
	const file = "sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"
	value, err := hostfs.Attribute(fsys, file)
	if err != nil {
		return []finding.Finding{unreadable("huge pages", file, err)}
	}
	pages, err := strconv.ParseUint(value, 10, 64)
	if err != nil {
		return []finding.Finding{unreadable("huge pages", file, errors.New("it holds no number"))}
	}
	if pages > 0 {
		return nil
	}
	return []finding.Finding{finding.New(finding.Warning, "no-huge-pages",
		"no 2 MiB huge pages are reserved, so a pod that requests hugepages-2Mi cannot run here").
		WithFix("Set vm.nr_hugepages (AWS reserves 5128) and restart the kubelet.")}
}

// peerMemory looks for a way for a card to reach GPU memory: a peer-memory
// module, or dma-buf, which only NVIDIA's open kernel modules export.
func peerMemory(fsys fs.FS, s device.Snapshot) []finding.Finding {
	const nvidia = "0x10de"
	if len(s.Devices) == 0 || !slices.ContainsFunc(s.Accelerators, func(a device.Accelerator) bool { return a.VendorID == nvidia }) {
		return nil
	}
	const taintFile = "sys/module/nvidia/taint"
	taint, err := hostfs.Attribute(fsys, taintFile)
	if errors.Is(err, fs.ErrNotExist) {
		return []finding.Finding{finding.NotChecked("peer memory", "the nvidia module is not loaded").
			WithFix("Run doctor again once the GPU driver is installed.")}
	}
	if err != nil {
		return []finding.Finding{unreadable("peer memory", taintFile, err)}
	}
	proprietary := strings.Contains(taint, "P")
	var without []string
	for _, d := range s.Devices {
		// NCCL uses dma-buf on other cards by itself. On EFA, that depends on the release of its plugin and on the card.
		if (proprietary || d.Type == device.EFA) && !reachesGPU(fsys, d) {
			without = append(without, d.IBName)
		}
	}
	if without == nil {
		return nil
	}
	if !proprietary {
		return []finding.Finding{finding.New(finding.Info, "peer-memory-missing",
			"efa_nv_peermem is not loaded, so only programs that use dma-buf get GPUDirect on %s", text.Some(without, 4)).
			WithFix("If a job's log says that GPUDirect is off, load efa_nv_peermem from AWS's EFA driver.")}
	}
	return []finding.Finding{finding.New(finding.Warning, "peer-memory-missing",
		"NVIDIA's proprietary module is loaded with no peer-memory support, so GPU data is copied through host memory for %s", strings.Join(without, ", ")).
		WithFix("Use NVIDIA's open kernel modules, or load nvidia_peermem (InfiniBand, RoCE) or AWS's EFA driver with efa_nv_peermem (EFA).")}
}

func reachesGPU(fsys fs.FS, d device.Device) bool {
	loaded := func(module string) bool {
		_, err := fs.Stat(fsys, "sys/module/"+module)
		return err == nil
	}
	if d.Type != device.EFA {
		return loaded("nvidia_peermem") || loaded("nv_peer_mem")
	}
	function := d.SysPath[1:] + "/device/"
	return loaded("efa_nv_peermem") || strings.HasPrefix(hostfs.Optional(fsys, function+"p2p"), "NVIDIA") ||
		hostfs.Optional(fsys, function+"gdr") == "1"
}

func selinux(fsys fs.FS) []finding.Finding {
	const file = "sys/fs/selinux/enforce"
	mode, err := hostfs.Attribute(fsys, file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return []finding.Finding{unreadable("SELinux", file, err)}
	}
	if mode != "1" {
		return nil
	}
	return []finding.Finding{finding.New(finding.Info, "selinux-enforcing",
		"SELinux is enforcing, and its container policy may deny the driver the kubelet's directories").
		WithFix("If the driver logs a denial, set its seLinuxOptions.type to spc_t; `ausearch -m avc` on the node shows what was denied.")}
}

// unreadable reports a check whose file could not be read. It leaves out where
// the root lies, so that a capture replays in the same words.
func unreadable(subject, name string, err error) finding.Finding {
	if errors.Is(err, fs.ErrNotExist) {
		return finding.NotChecked(subject, "/%s is not there", name).
			WithFix("If the node has it, run doctor where it is visible: on the node, or under `kubectl debug node`.")
	}
	return finding.NotChecked(subject, "cannot read /%s: %v", name, cause(err)).WithFix("Run doctor as root, or in the driver's pod, and check the file.")
}

// cause strips the operation and the path from a file's error.
func cause(err error) error {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err
	}
	return err
}
