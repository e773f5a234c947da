package check

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

const (
	amdVendor = "0x1002"
	// nvidiaGPUs has a directory for each GPU, named by its address. NVIDIA's runtime hook leaves only the
	// container's own there, but with CDI the container sees them all.
	nvidiaGPUs = "proc/driver/nvidia/gpus"
	// kfdNodes has a directory for each processor and each partition of an AMD GPU.
	kfdNodes = "sys/class/kfd/kfd/topology/nodes"
)

var (
	nvidiaNode = regexp.MustCompile(`^nvidia([0-9]{1,6})$`)
	renderNode = regexp.MustCompile(`^renderD([0-9]{1,6})$`)
)

// gpuNode is a device node that may belong to a GPU.
type gpuNode struct {
	path  string
	minor uint64
}

// gpus returns the GPUs whose nodes the container has, in the order of their addresses. It opens no node, because
// opening NVIDIA's starts the GPU, which can take seconds.
func (c *container) gpus() ([]device.PCI, error) {
	nvidia, err := c.nvidiaAddresses()
	if err != nil {
		return nil, err
	}
	amd, err := c.amdAddresses()
	if err != nil {
		return nil, err
	}
	held := slices.Concat(nvidia, amd)
	all := c.hostGPUs()
	for _, address := range held {
		if !slices.ContainsFunc(all, func(gpu device.PCI) bool { return gpu.Address == address }) {
			return nil, fmt.Errorf("sysfs does not list GPU %s", address)
		}
	}
	return slices.DeleteFunc(all, func(gpu device.PCI) bool { return !slices.Contains(held, gpu.Address) }), nil
}

func (c *container) hostGPUs() (gpus []device.PCI) {
	for _, a := range c.sysfs.Accelerators {
		if a.Kind == device.GPUAccelerator {
			gpus = append(gpus, a.PCI)
		}
	}
	return gpus
}

// onNeuron reports whether the node's accelerators are Neuron devices, which have a library of their own in place of NCCL.
func (c *container) onNeuron() bool {
	return slices.ContainsFunc(c.sysfs.Accelerators, func(a device.Accelerator) bool { return a.Kind == device.NeuronAccelerator })
}

// gpuNodes lists the nodes in dir whose names match.
func (c *container) gpuNodes(dir string, pattern *regexp.Regexp) ([]gpuNode, error) {
	names, err := hostfs.List(c.fsys, dir)
	if err != nil {
		return nil, err
	}
	var nodes []gpuNode
	for _, name := range names {
		match := pattern.FindStringSubmatch(name)
		if match == nil {
			continue
		}
		node := gpuNode{path: path.Join("/", dir, name)}
		info, err := fs.Stat(c.fsys, node.path[1:])
		if err != nil {
			return nil, err
		}
		// The host names a node after its minor number, but a runtime can give it another name in the container.
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && info.Mode()&fs.ModeCharDevice != 0 {
			node.minor = uint64(unix.Minor(stat.Rdev))
		} else {
			node.minor, _ = strconv.ParseUint(match[1], 10, 32)
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

// nvidiaAddresses asks the driver which GPU has each minor number. The numbers need not follow the addresses.
func (c *container) nvidiaAddresses() ([]string, error) {
	nodes, err := c.gpuNodes("dev", nvidiaNode)
	if err != nil || len(nodes) == 0 {
		return nil, err
	}
	known, err := hostfs.List(c.fsys, nvidiaGPUs)
	if err != nil {
		return nil, err
	}
	byMinor := map[uint64]string{}
	for _, address := range known {
		information := hostfs.Optional(c.fsys, path.Join(nvidiaGPUs, address, "information"))
		if minor, ok := property(information, "Device Minor:"); ok {
			byMinor[minor] = address
		}
	}
	var addresses []string
	for _, node := range nodes {
		if byMinor[node.minor] == "" {
			return nil, fmt.Errorf("/%s does not say which GPU %s is", nvidiaGPUs, node.path)
		}
		addresses = append(addresses, byMinor[node.minor])
	}
	return addresses, nil
}

// amdAddresses follows render nodes to their GPUs. Other vendors' render nodes give no compute job a GPU.
func (c *container) amdAddresses() ([]string, error) {
	gpus := slices.DeleteFunc(c.hostGPUs(), func(gpu device.PCI) bool { return gpu.VendorID != amdVendor })
	if len(gpus) == 0 {
		return nil, nil
	}
	nodes, err := c.gpuNodes("dev/dri", renderNode)
	if err != nil {
		return nil, err
	}
	partitions := c.amdPartitions()
	var addresses []string
	for _, node := range nodes {
		dir, err := hostfs.Target(c.fsys, fmt.Sprintf("sys/class/drm/renderD%d", node.minor))
		if err != nil {
			return nil, fmt.Errorf("sysfs does not say which GPU %s is: %w", node.path, err)
		}
		// The directory is PARENT/drm/renderDN.
		parent := path.Base(path.Dir(path.Dir(dir)))
		isOwner := func(gpu device.PCI) bool { return gpu.Address == parent }
		// The further partitions of a GPU are platform devices. Their nodes exist even while they are not in use.
		if strings.HasPrefix(parent, "amdgpu_xcp") {
			if len(partitions) == 0 {
				return nil, fmt.Errorf("/%s does not say which GPU %s is", kfdNodes, node.path)
			}
			slot, inUse := partitions[node.minor]
			isOwner = func(gpu device.PCI) bool { return inUse && strings.HasPrefix(gpu.Address, slot+".") }
		}
		if i := slices.IndexFunc(gpus, isOwner); i >= 0 {
			addresses = append(addresses, gpus[i].Address)
		}
	}
	return addresses, nil
}

// amdPartitions returns the PCI slot, such as 0000:19:00, of each render node's minor number. It leaves out the
// function, because the kernel puts the partition's number in those bits.
func (c *container) amdPartitions() map[uint64]string {
	slots := map[uint64]string{}
	names, _ := hostfs.List(c.fsys, kfdNodes)
	for _, name := range names {
		// The device cgroup makes this read fail for other containers' GPUs.
		properties := hostfs.Optional(c.fsys, path.Join(kfdNodes, name, "properties"))
		minor, _ := property(properties, "drm_render_minor ")
		domain, _ := property(properties, "domain ")
		if location, ok := property(properties, "location_id "); ok && minor > 0 {
			slots[minor] = fmt.Sprintf("%04x:%02x:%02x", domain, location>>8&0xff, location>>3&0x1f)
		}
	}
	return slots
}

// property returns the number on the line of text that starts with label.
func property(text, label string) (uint64, bool) {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, label); ok {
			number, err := strconv.ParseUint(strings.TrimSpace(value), 10, 32)
			return number, err == nil
		}
	}
	return 0, false
}
