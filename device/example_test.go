package device_test

import (
	"fmt"
	"io/fs"
	"log"
	"testing/fstest"

	"github.com/fabricwire/fabricwire/device"
)

// This lists a host's RDMA devices and their nodes. To read the real host, use device.Open("/") in place of FromFS.
func Example() {
	file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text)} }
	link := func(to string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(to), Mode: fs.ModeSymlink} }
	const card = "devices/pci0000:00/0000:00:1f.0"
	host := device.FromFS(fstest.MapFS{
		"sys/" + card + "/driver":                              link("../../../bus/pci/drivers/efa"),
		"sys/" + card + "/infiniband/efa_0/ports/1/link_layer": file("Unknown"),
		"sys/" + card + "/infiniband/efa_0/ports/1/state":      file("4: ACTIVE"),
		"sys/class/infiniband/efa_0":                           link("../../" + card + "/infiniband/efa_0"),
		"sys/class/infiniband_verbs/uverbs0/ibdev":             file("efa_0"),
		"sys/class/infiniband_verbs/uverbs0/dev":               file("231:192"),
	})

	snapshot, err := host.Scan()
	if err != nil {
		log.Fatal(err)
	}
	for _, d := range snapshot.Devices {
		fmt.Println(d.Name, d.Type, d.IBName, d.Nodes[0], "up:", d.Up())
	}
	for _, skipped := range snapshot.Skipped {
		fmt.Println(skipped.Name, "cannot be used:", skipped.Reason)
	}
	// Output:
	// pci-0000-00-1f-0 efa efa_0 /dev/infiniband/uverbs0 (231:192) up: true
}
