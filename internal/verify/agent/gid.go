package agent

import (
	"fmt"
	"io/fs"
	"net/netip"
	"strconv"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// chooseGID returns the index of a RoCE port's best address, or -1 for another kind of card.
// The programs' own default is often a link-local address, which no router forwards.
func chooseGID(fsys fs.FS, d device.Device, port int) int {
	if d.Type != device.RoCE {
		return -1
	}
	dir := fmt.Sprintf("%s/ports/%d/", d.SysPath[1:], port)
	names, _ := hostfs.List(fsys, dir+"gids")
	best, bestScore := 0, -1
	for _, name := range names {
		index, indexErr := strconv.Atoi(name)
		address, err := netip.ParseAddr(hostfs.Optional(fsys, dir+"gids/"+name))
		if indexErr != nil || err != nil || address.IsUnspecified() {
			continue
		}
		netdev := hostfs.Optional(fsys, dir+"gid_attrs/ndevs/"+name)
		score := 0
		for _, merit := range []bool{
			!address.Unmap().IsLinkLocalUnicast(),
			hostfs.Optional(fsys, dir+"gid_attrs/types/"+name) == "RoCE v2",
			netdev != "" && hostfs.Optional(fsys, "sys/class/net/"+netdev+"/ifindex") != "", // the pod's own interface
			address.Is4In6(),
		} {
			score *= 2
			if merit {
				score++
			}
		}
		if score > bestScore || score == bestScore && index < best {
			best, bestScore = index, score
		}
	}
	return best
}
