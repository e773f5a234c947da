package check

import (
	"slices"
	"testing"

	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const podRoutes = `Main:
  +-- 192.168.100.0/24 2 0 2
     +-- 192.168.100.0/29 2 0 2
        |-- 192.168.100.0
           /24 link UNICAST
        |-- 192.168.100.2
           /32 host LOCAL
        |-- 192.168.100.3
           /32 link UNICAST
     |-- 192.168.100.255
        /32 link BROADCAST
`

func TestGIDOfAnInterfaceWithTheSameName(t *testing.T) {
	for name, c := range map[string]struct {
		gid string
		own bool
	}{
		"its IPv4 address":           {"0000:0000:0000:0000:0000:ffff:c0a8:6402", true},
		"its IPv6 address":           {"fd00:0000:0000:0000:0000:0000:0000:0002", true},
		"its MAC address":            {"fe80:0000:0000:0000:0000:00ff:fe00:0012", true},
		"another pod's IPv4 address": {"0000:0000:0000:0000:0000:ffff:c0a8:6403", false},
		"another pod's IPv6 address": {"fd00:0000:0000:0000:0000:0000:0000:0003", false},
		"another pod's MAC address":  {"fe80:0000:0000:0000:0000:00ff:fe00:0013", false},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t, "roce")
			p.remove("sys/class/net")
			p.write("sys/class/net/net1/address", "02:00:00:00:00:12\n")
			p.write("proc/self/net/fib_trie", podRoutes)
			p.write("proc/self/net/if_inet6", "fd000000000000000000000000000002 03 40 00 80     net1\n")
			p.write(rocePort+"gids/4", c.gid+"\n")
			p.write(rocePort+"gid_attrs/ndevs/4", "net1\n")
			findings := p.check().Findings
			if warned := slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.Code == "gid-outside-namespace" }); warned == c.own {
				t.Errorf("the GID is the pod's: %t, but the findings are %v", c.own, findings)
			}
		})
	}
}
