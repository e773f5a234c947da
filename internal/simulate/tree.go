package simulate

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing/fstest"
)

// tree is a host root in memory. A device node is a file that holds its numbers.
type tree fstest.MapFS

// FS returns the machine's root in memory.
func (m Machine) FS() fstest.MapFS {
	t := tree{}
	t.dir("dev")
	t.dir("sys/class")
	t.file("sys/devices/virtual/dmi/id/product_name", m.Name)
	for _, f := range m.Others {
		t.function(f)
	}
	for _, nic := range m.NICs {
		t.function(nic.Function)
		t.verbs(nic)
	}
	for index := range m.Neurons {
		t.neuron(index, NeuronMajor)
	}
	if len(m.NICs) > 0 {
		t.file("sys/class/infiniband_verbs/abi_version", "6")
		t.file("sys/module/ib_core/parameters/netns_mode", "Y")
	}
	if m.RDMACM {
		t.classDevice("sys/devices/virtual", "misc", "rdma_cm", "10:121", 0o666)
	}
	return fstest.MapFS(t)
}

func (t tree) dir(name string) { t[name] = &fstest.MapFile{Mode: fs.ModeDir | 0o755} }

func (t tree) file(name, line string) {
	t[name] = &fstest.MapFile{Data: []byte(line + "\n"), Mode: 0o644}
}

// link is relative, as all of sysfs's are.
func (t tree) link(name, target string) {
	up := strings.Repeat("../", strings.Count(name, "/")-1)
	t[name] = &fstest.MapFile{Data: []byte(up + strings.TrimPrefix(target, "sys/")), Mode: fs.ModeSymlink | 0o777}
}

func (t tree) function(f Function) {
	if f.Address == "" {
		return
	}
	dir := f.dir()
	t.link("sys/bus/pci/devices/"+f.Address, dir)
	t.file(dir+"/vendor", fmt.Sprintf("0x%04x", f.Vendor))
	t.file(dir+"/device", fmt.Sprintf("0x%04x", f.Device))
	t.file(dir+"/class", fmt.Sprintf("0x%06x", f.Class))
	t.file(dir+"/numa_node", strconv.Itoa(f.NUMANode))
	if f.Driver != "" {
		t.dir("sys/bus/pci/drivers/" + f.Driver)
		t.link(dir+"/driver", "sys/bus/pci/drivers/"+f.Driver)
	}
	if f.PhysicalFunction != "" {
		t.link(dir+"/physfn", path.Join(path.Dir(dir), f.PhysicalFunction))
		t.link(path.Join(path.Dir(dir), f.PhysicalFunction, "virtfn"+strconv.Itoa(f.VirtualIndex)), dir)
	}
	if f.Link != (PCIeLink{}) {
		t.pcieLink(dir, f.Link)
		t.pcieLink(path.Dir(dir), f.Link)
	}
	if f.Netdev != "" {
		t.netdev(f, f.Netdev)
	}
	if f.VPD != "" {
		t[dir+"/vpd"] = &fstest.MapFile{Data: []byte(f.VPD), Mode: 0o600}
	}
}

func (t tree) pcieLink(dir string, link PCIeLink) {
	for _, which := range []string{"current", "max"} {
		t.file(dir+"/"+which+"_link_speed", fmt.Sprintf("%d.0 GT/s PCIe", link.GTs))
		t.file(dir+"/"+which+"_link_width", strconv.Itoa(link.Lanes))
	}
}

func (t tree) netdev(f Function, name string) {
	dir := f.dir() + "/net/" + name
	t.dir(dir)
	if f.Bond != "" {
		bond := "sys/devices/virtual/net/" + f.Bond
		t.dir(bond + "/bonding")
		t.link(dir+"/master", bond)
		t.file(dir+"/bonding_slave/state", "active")
	}
}

// classDevice adds a character device below parent, and returns its directory.
func (t tree) classDevice(parent, class, name, numbers string, mode fs.FileMode) string {
	dir := path.Join(parent, class, name)
	t.link(path.Join("sys/class", class, name), dir)
	t.file(dir+"/dev", numbers)
	t["dev/infiniband/"+name] = &fstest.MapFile{Data: []byte(numbers + "\n"), Mode: mode}
	return dir
}

// uverbsNumbers follows the kernel, which has a fixed range for the first 32.
func uverbsNumbers(n int) string {
	const fixed, dynamicMajor = 32, 238
	if n < fixed {
		return fmt.Sprintf("231:%d", 192+n)
	}
	return fmt.Sprintf("%d:%d", dynamicMajor, n-fixed)
}

func (t tree) verbs(nic NIC) {
	dir, efa := nic.SysPath(), nic.Driver == "efa"
	t.link("sys/class/infiniband/"+nic.IBName, dir)
	t.file(dir+"/fw_ver", nic.Firmware)
	t.file(dir+"/node_guid", nic.guid(1))
	t.file(dir+"/node_type", "1: CA")
	if nic.Address == "" {
		t.file(dir+"/parent", nic.Ports[0].Netdev)
	} else {
		t.link(dir+"/device", nic.dir())
	}
	if efa {
		t.file(dir+"/node_type", "7: unspecified")
		t.efaCounters(dir, efaDeviceCounters)
	}
	uverbs := t.classDevice(nic.parentDir(), "infiniband_verbs", fmt.Sprintf("uverbs%d", nic.Verbs), uverbsNumbers(nic.Verbs), 0o666)
	t.file(uverbs+"/ibdev", nic.IBName)
	t.file(uverbs+"/abi_version", "1")
	if nic.Address != "" {
		t.link(uverbs+"/device", nic.dir())
	}
	for i, port := range nic.Ports {
		t.port(nic, i+1, port)
		if efa {
			continue
		}
		n := nic.Verbs + i
		for kind, minor := range map[string]int{"umad": n, "issm": 64 + n} {
			mad := t.classDevice(nic.parentDir(), "infiniband_mad", kind+strconv.Itoa(n), fmt.Sprintf("231:%d", minor), 0o600)
			t.file(mad+"/ibdev", nic.IBName)
			t.file(mad+"/port", strconv.Itoa(i+1))
		}
	}
}

func (t tree) port(nic NIC, number int, port Port) {
	dir := fmt.Sprintf("%s/ports/%d", nic.SysPath(), number)
	t.file(dir+"/state", port.State)
	t.file(dir+"/phys_state", "5: LinkUp")
	t.file(dir+"/link_layer", port.LinkLayer)
	t.file(dir+"/rate", port.Rate)
	t.file(dir+"/gids/0", "fe80:0000:0000:0000:"+nic.guid(number))
	if port.Netdev != "" && nic.Address != "" {
		t.netdev(nic.Function, cmp.Or(nic.Netdev, port.Netdev))
	}
	if port.LinkLayer == "InfiniBand" {
		t.pkeys(dir, port.PKeys)
	}
	if port.LinkLayer == "Ethernet" {
		t.file(dir+"/gid_attrs/ndevs/0", port.Netdev)
		t.file(dir+"/gid_attrs/types/0", "RoCE v2")
	}
	if nic.Driver == "efa" {
		t.file(dir+"/gid_attrs/types/0", "IB/RoCE v1")
		t.efaCounters(dir, efaPortCounters)
	} else {
		t.counters(dir+"/counters", "port_xmit_data port_rcv_data port_xmit_packets port_rcv_packets port_rcv_errors link_downed symbol_error")
	}
}

// pkeys writes the start of a port's table, with one unused entry.
func (t tree) pkeys(port string, keys []string) {
	if keys == nil {
		keys = []string{"0xffff"}
	}
	for i, key := range append(slices.Clip(keys), "0x0000") {
		t.file(fmt.Sprintf("%s/pkeys/%d", port, i), key)
	}
}

func (n NIC) guid(port int) string { return fmt.Sprintf("0000:0000:%04x:%04x", n.Verbs+1, port) }

// These are the counters of Linux 6.12's efa driver. It has none for retransmissions or unresponsive peers.
const (
	efaDeviceCounters = `submitted_cmds completed_cmds cmds_err no_completion_cmds keep_alive_rcvd
		alloc_pd_err alloc_ucontext_err create_ah_err create_cq_err create_qp_err mmap_err reg_mr_err`
	efaPortCounters = `tx_bytes tx_pkts rx_bytes rx_pkts rx_drops send_bytes send_wrs recv_bytes recv_wrs
		rdma_read_bytes rdma_read_wrs rdma_read_wr_err rdma_read_resp_bytes
		rdma_write_bytes rdma_write_wrs rdma_write_wr_err rdma_write_recv_bytes`
)

func (t tree) efaCounters(dir, names string) {
	t.counters(dir+"/hw_counters", names)
	// This is no counter, but the milliseconds for which the kernel keeps their values.
	t.file(dir+"/hw_counters/lifespan", "12")
}

func (t tree) counters(dir, names string) {
	for name := range strings.FieldsSeq(names) {
		t.file(dir+"/"+name, "0")
	}
}
