package instancetype

import (
	"slices"
	"strings"
)

// withoutRDMARead are the families with Nitro v3 cards, but for p4d and p4de. The EC2 User Guide's table of the types
// that support EFA gives RDMA read to all others.
var withoutRDMARead = []string{"c5n", "dl2q", "g4dn", "g5", "i3en", "inf1", "m5dn", "m5n", "m5zn", "p3dn", "r5dn", "r5n", "vt1", "x2iezn"}

// HasRDMARead reports whether the EFAs of a type or a family can read a peer's memory, if that is known.
func HasRDMARead(name string) (has, known bool) {
	family, _, _ := strings.Cut(strings.TrimPrefix(name, "ml."), ".")
	if slices.Contains(withoutRDMARead, family) {
		return false, true
	}
	for other := range maximum() {
		// That table does not list dl1.
		if strings.HasPrefix(other, family+".") && family != "dl1" {
			return true, true
		}
	}
	return false, false
}
