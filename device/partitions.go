package device

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// pkeyGap is how many unused entries in a row end the search for partition keys. A table has 128 entries or more, and
// each read is a command to the card. Subnet managers fill it from the start, but leave a hole where they delete a key.
const pkeyGap = 8

// readPartitions returns the subnet prefix and the sorted partition keys of the InfiniBand port at dir.
func readPartitions(fsys fs.FS, dir string) (subnet string, pkeys []string) {
	const prefixLength = len("fe80:0000:0000:0000")
	if gid := hostfs.Optional(fsys, dir+"/gids/0"); len(gid) > prefixLength {
		subnet = gid[:prefixLength]
	}
	for index, unused := 0, 0; unused < pkeyGap; index++ {
		key, err := strconv.ParseUint(hostfs.Optional(fsys, fmt.Sprintf("%s/pkeys/%d", dir, index)), 0, 16)
		if err != nil {
			break
		}
		// The top bit says full or limited member. An entry with no other bit is unused.
		if unused++; key&0x7fff != 0 {
			pkeys, unused = append(pkeys, fmt.Sprintf("0x%04x", key)), 0
		}
	}
	slices.Sort(pkeys)
	return subnet, slices.Compact(pkeys)
}
