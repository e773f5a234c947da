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
	state, err := hostfs.Attribute(fsys, dir+"/state")
	if err != nil {
		return port, err
	}
	_, port.State, _ = strings.Cut(state, ": ")
	if port.State == "" {
		return port, fmt.Errorf("/%s/state holds %.40q, which is no port state", dir, state)
	}
	// A port that is down may fail to give a rate.
	port.RateGbps = parseRate(hostfs.Optional(fsys, dir+"/rate"))
	if port.LinkLayer == "Ethernet" {
		port.Netdev = hostfs.Optional(fsys, dir+"/gid_attrs/ndevs/0")
	}
	return port, nil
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
