package device

import (
	"cmp"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/slow"
)

// Host is a source of snapshots. It is safe for concurrent use.
type Host struct {
	fsys fs.FS
	// dir is where fsys lies, or "" if it is not on disk.
	dir string
	// live is true for a kernel's own sysfs, and false for a copy.
	live bool
	// neuron is true if snapshots hold Neuron devices.
	neuron bool
	// stale asks Watch for a scan.
	stale chan struct{}

	// reads, answers and late are by sysfs directory: the reads that are running,
	// what the last scan was told, and the reads that a scan has not waited for.
	reads   slow.Reads[answer]
	answers atomic.Pointer[map[string]answer]
	late    sync.Map
	// vpds are the running reads of vital product data, by PCI address.
	vpds slow.Reads[vpd]
	// managers caches, by PCI address, whether a function manages NVLink.
	managers sync.Map
	// crowded holds the names that have fitted several verbs devices at once.
	crowded sync.Map
	// served holds, by name, the Type of each function that has had a verbs device.
	served sync.Map
	// beenUp holds the names of the cards that a scan has found up.
	beenUp sync.Map
	// netdevs holds, by name, the network interface that each virtual function last had on the host.
	netdevs sync.Map
	// polls are the running reads of pollLinks, by file.
	polls slow.Reads[struct{}]
	// exclusion is nil if every card is served.
	exclusion atomic.Pointer[exclusion]
}

// Open returns the host whose sys and dev directories lie under dir. No link is
// followed out of dir.
func Open(dir string) (*Host, error) {
	dir, err := filepath.Abs(cmp.Or(dir, "/"))
	if err != nil {
		return nil, fmt.Errorf("open host root: %w", err)
	}
	fsys, err := hostfs.OpenRoot(dir)
	if err != nil {
		return nil, fmt.Errorf("open host root: %w", err)
	}
	if _, err := fs.Stat(fsys, "sys"); err != nil {
		// It would pass for a host without devices, and cost a good spec its place.
		if _, err := fs.Stat(fsys, "class"); err == nil {
			return nil, fmt.Errorf("open host root: %s is a sysfs; give the directory that holds sys and dev", dir)
		}
	}
	h := FromFS(fsys)
	h.dir = dir
	var stat unix.Statfs_t
	h.live = unix.Statfs(filepath.Join(dir, "sys"), &stat) == nil && stat.Type == unix.SYSFS_MAGIC
	return h, nil
}

// FromFS returns the host that fsys describes. It must implement
// [fs.ReadLinkFS]. A regular file may stand for a device node, either empty or
// holding "major:minor".
func FromFS(fsys fs.FS) *Host {
	return &Host{fsys: fsys, stale: make(chan struct{}, 1)}
}

// FS returns the host's files, named without a leading slash.
func (h *Host) FS() fs.FS { return h.fsys }
