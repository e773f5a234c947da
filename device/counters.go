package device

import (
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// Counter is one of a device's statistics, under the kernel's name and unit.
type Counter struct {
	Name string
	// Port is 0 for a counter of the whole device.
	Port  int
	Value uint64
}

// Counters reads those counters of d for which want returns true. A read can
// send a command to the card and wait; one that fails is left out.
//
// It returns nothing through a container's own sysfs. Port counters do not exist
// there, and reading device counters there crashes kernels without commit
// a1ecb30f9085.
func (h *Host) Counters(d Device, want func(name string) bool) []Counter {
	fsys, done := hostfs.Within(h.fsys, strings.TrimPrefix(d.SysPath, "/"))
	defer done()
	var counters []Counter
	read := func(dir string, port int) bool {
		if _, err := fs.Stat(fsys, dir); err != nil {
			return false
		}
		names, _ := hostfs.List(fsys, dir)
		for _, name := range names {
			if name == "lifespan" || !want(name) {
				continue
			}
			if value, err := strconv.ParseUint(hostfs.Optional(fsys, dir+"/"+name), 10, 64); err == nil {
				counters = append(counters, Counter{Name: name, Port: port, Value: value})
			}
		}
		return true
	}
	ownNamespace := false
	for _, port := range d.Ports {
		for _, group := range []string{"counters", "hw_counters"} {
			if read(fmt.Sprintf("%s/ports/%d/%s", d.SysPath[1:], port.Number, group), port.Number) {
				ownNamespace = true
			}
		}
	}
	if ownNamespace {
		read(d.SysPath[1:]+"/hw_counters", 0)
	}
	return counters
}
