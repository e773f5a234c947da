package grant

import (
	"fmt"
	"slices"

	"github.com/fabricwire/fabricwire/device"
)

// Changes returns, by device name, what its holders must be told because it went,
// came back or was renumbered. A running container keeps the nodes that it started with.
func Changes(before, now device.Snapshot) map[string]string {
	news := map[string]string{}
	for _, was := range before.Devices {
		if _, err := (Holding{Device: was.Name}).Edits(now); err != nil {
			news[was.Name] = fmt.Sprintf("%v; containers that hold it cannot start until it is back", err)
		}
	}
	for _, is := range now.Devices {
		if was, _ := before.Find(is.Name); !slices.Equal(was.Nodes, is.Nodes) {
			news[is.Name] = fmt.Sprintf("device %s is now %s; restart containers that started before this", is.Name, is.Nodes[0])
		}
	}
	return news
}
