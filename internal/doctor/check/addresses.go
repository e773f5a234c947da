package check

import (
	"encoding/hex"
	"io/fs"
	"net"
	"net/netip"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// gid is a RoCE GID: an IPv6 address, or an IPv4 address mapped to one.
type gid [16]byte

// parseGID reads 32 hexadecimal digits, with or without colons. Anything else gives the zero GID, as an unused entry has.
func parseGID(s string) gid {
	if bytes, err := hex.DecodeString(strings.ReplaceAll(s, ":", "")); err == nil && len(bytes) == len(gid{}) {
		return gid(bytes)
	}
	return gid{}
}

// localAddresses returns those of the container's network namespace, or nil if it cannot tell.
func (c *container) localAddresses() map[gid]bool {
	routes, err := fs.ReadFile(c.fsys, "proc/self/net/fib_trie")
	if err != nil {
		return nil
	}
	local := map[gid]bool{}
	var leaf netip.Addr
	for line := range strings.Lines(string(routes)) {
		line = strings.TrimSpace(line)
		if address, found := strings.CutPrefix(line, "|-- "); found {
			leaf, _ = netip.ParseAddr(address)
		} else if line == "/32 host LOCAL" && leaf.IsValid() {
			local[leaf.As16()] = true
		}
	}
	// The file is absent where IPv6 is turned off.
	addresses, _ := fs.ReadFile(c.fsys, "proc/self/net/if_inet6")
	for line := range strings.Lines(string(addresses)) {
		address, _, _ := strings.Cut(line, " ")
		local[parseGID(address)] = true
	}
	return local
}

// ownsGID reports whether a GID of the named interface is the container's. The name is not enough:
// sysfs lists the GIDs of every namespace, and each pod has an eth0 and, with Multus, a net1.
func (c *container) ownsGID(g gid, netdev string, local map[gid]bool) bool {
	dir := "sys/class/net/" + netdev
	if _, err := fs.Lstat(c.fsys, dir); err != nil {
		return false
	}
	if local == nil || local[g] {
		return true
	}
	// The card's own interface has a GID from its MAC address, even with no IP address.
	mac, err := net.ParseMAC(hostfs.Optional(c.fsys, dir+"/address"))
	return err == nil && g == gid{0: 0xfe, 1: 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}
}
