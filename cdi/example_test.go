package cdi_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
)

// This writes a spec with which a container can ask for example.com/rdma=card0. A real program takes the nodes
// from a [device.Snapshot], and writes to /var/run/cdi.
func Example() {
	spec, err := cdi.NewSpec("example.com/rdma", map[string]cdi.Edits{
		"card0": {Nodes: []device.Node{{Path: "/dev/infiniband/uverbs0", Major: 231, Minor: 192}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	dir, err := os.MkdirTemp("", "cdi")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	// Sync also deletes the other files whose names start with the prefix.
	if err := cdi.Dir(dir).Sync(cdi.Files{"example.com_rdma.json": spec}, "example.com_"); err != nil {
		log.Panic(err)
	}
	written, err := os.ReadFile(filepath.Join(dir, "example.com_rdma.json"))
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s\n", written)
	// Output:
	// {"cdiVersion":"0.3.0","kind":"example.com/rdma","devices":[{"name":"card0","containerEdits":{"deviceNodes":[{"path":"/dev/infiniband/uverbs0","type":"c","major":231,"minor":192,"fileMode":438,"permissions":"rw"}]}}],"containerEdits":{}}
}
