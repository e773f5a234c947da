package device

import (
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// readPorts returns at least one port, or an error.
func readPorts(fsys fs.FS, dir string) ([]Port, error) {
	names, err := hostfs.List(fsys, dir+"/ports")
	if err != nil {
		return nil, err
	}
	if inSwitchdev(fsys, dir, names) {
		names = uplinks(fsys, dir, names)
	}
	var ports []Port
	for _, name := range names {
		number, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		port, err := readPort(fsys, path.Join(dir, "ports", name))
		if err != nil {
			return nil, err
		}
		port.Number = number
		ports = append(ports, port)
	}
	if len(ports) == 0 {
		return nil, fmt.Errorf("/%s/ports lists no port yet", dir)
	}
	return ports, nil
}

func readPort(fsys fs.FS, dir string) (port Port, err error) {
	if port.LinkLayer, err = hostfs.Attribute(fsys, dir+"/link_layer"); err != nil {
		return port, err
	}
	if port.State, err = readState(fsys, dir); err != nil {
		return port, err
	}
	// A port that is down may fail to give a rate.
	port.RateGbps = parseRate(hostfs.Optional(fsys, dir+"/rate"))
	if port.LinkLayer == "Ethernet" {
		port.Netdev = hostfs.Optional(fsys, dir+"/gid_attrs/ndevs/0")
	}
	return port, nil
}

func readState(fsys fs.FS, dir string) (string, error) {
	line, err := hostfs.Attribute(fsys, dir+"/state")
	if err != nil {
		return "", err
	}
	_, state, _ := strings.Cut(line, ": ")
	if state == "" {
		return "", fmt.Errorf("/%s/state holds %.40q, which is no port state", dir, line)
	}
	return state, nil
}

// parseRate reads "2.5 Gb/sec (1X SDR)", and gives 0 for anything else.
func parseRate(s string) float64 {
	number, _, found := strings.Cut(s, " Gb/sec")
	rate, err := strconv.ParseFloat(number, 64)
	if found && err == nil && rate > 0 && rate < 1e9 {
		return rate
	}
	return 0
}

// Up reports whether a port of d, from an earlier snapshot, can carry traffic now. A port that goes down raises
// no event, so if the answer differs from d's own, a running Watch scans at once. It can wait for the card.
func (h *Host) Up(d Device) bool {
	if d.Type == EFA || d.Type == Neuron {
		return d.Up() // the kernel gives an EFA's port a constant state
	}
	up := false
	for _, port := range d.Ports {
		state, err := readState(h.fsys, fmt.Sprintf("%s/ports/%d", d.SysPath[1:], port.Number))
		if up = err == nil && (Port{State: state}).Active(); up {
			break
		}
	}
	if up != d.Up() {
		h.askForScan()
	}
	return up
}
