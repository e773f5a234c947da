package device

import (
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// The kernel names an uplink p0, and a representor pf0vf1, pf0sf1 or c1pf0.
var (
	uplinkName      = regexp.MustCompile(`^p[0-9]+`)
	representorName = regexp.MustCompile(`^(c[0-9]+)?pf[0-9]+`)
)

// inSwitchdev reports whether the verbs device at dir has a port for every function that its card's switch can have.
// No mlx5 device has more than two Ethernet ports otherwise.
func inSwitchdev(fsys fs.FS, dir string, ports []string) bool {
	return len(ports) > 2 && strings.HasPrefix(driverOf(fsys, dir+"/device"), "mlx5") &&
		hostfs.Optional(fsys, path.Join(dir, "ports", ports[0], "link_layer")) == "Ethernet"
}

// uplinks returns those of a switchdev device's ports that have a cable. The rest are representors, which carry no RDMA.
//
// Where the uplink lies depends on the driver, and a card with several planes has several. So they are told by their
// network interfaces, and the first port is taken only if those do not tell.
func uplinks(fsys fs.FS, dir string, ports []string) []string {
	var named, possible []string
	for _, port := range ports {
		netdev := hostfs.Optional(fsys, path.Join(dir, "ports", port, "gid_attrs/ndevs/0"))
		if netdev == "" {
			continue
		}
		name := hostfs.Optional(fsys, path.Join("sys/class/net", netdev, "phys_port_name"))
		if uplinkName.MatchString(name) {
			named = append(named, port)
		} else if !representorName.MatchString(name) {
			possible = append(possible, port)
		}
	}
	switch {
	case named != nil:
		return named
	case possible != nil && possible[0] != ports[0]:
		return possible
	}
	return ports[:1]
}
