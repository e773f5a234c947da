package doctor

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const (
	specLimit        = 16 << 20
	standaloneVendor = "fabricwire.io"
)

// pciName finds a device's name at the end of a CDI device's.
var pciName = regexp.MustCompile(`pci(-[0-9a-f]+){4}$`)

// spec has the fields of a CDI spec that matter here, and all that a capture keeps.
type spec struct {
	Kind    string       `json:"kind"`
	Devices []specDevice `json:"devices,omitempty"`
}

type specDevice struct {
	Name  string `json:"name"`
	Edits struct {
		Nodes []device.Node `json:"deviceNodes"`
	} `json:"containerEdits"`
}

func isSpec(name string) bool { return path.Ext(name) == ".json" || path.Ext(name) == ".yaml" }

// parseSpec leaves out all but RDMA and Neuron nodes.
func parseSpec(data []byte) (s spec, err error) {
	err = yaml.Unmarshal(data, &s)
	for i := range s.Devices {
		nodes := &s.Devices[i].Edits.Nodes
		*nodes = slices.DeleteFunc(*nodes, func(n device.Node) bool {
			return !strings.HasPrefix(n.Path, "/dev/infiniband/") && !strings.HasPrefix(n.Path, "/dev/neuron")
		})
	}
	s.Devices = slices.DeleteFunc(s.Devices, func(d specDevice) bool { return len(d.Edits.Nodes) == 0 })
	return s, err
}

func staleSpecs(fsys fs.FS, s device.Snapshot, setup Setup) []finding.Finding {
	const subject = "CDI specs"
	var findings []finding.Finding
	for _, dir := range slices.Compact([]string{nodefs.Name(setup.CDIDir), "etc/cdi"}) {
		entries, err := fs.ReadDir(fsys, dir)
		// The directory is made with the first spec, so its parent tells whether it would be seen.
		if errors.Is(err, fs.ErrNotExist) && (dir == "etc/cdi" || exists(fsys, path.Dir(dir))) {
			continue
		}
		if err != nil {
			findings = append(findings, unreadable(subject, dir, err))
		}
		for _, entry := range entries {
			name := path.Join(dir, entry.Name())
			if !isSpec(name) || entry.IsDir() {
				continue
			}
			data, err := hostfs.Bytes(fsys, name, specLimit)
			if err != nil {
				if !errors.Is(err, fs.ErrNotExist) {
					findings = append(findings, unreadable(subject, name, err))
				}
				continue
			}
			if fault := specFault(entry.Name(), data, s, setup.Driver); fault != "" {
				f := finding.New(finding.Error, "stale-cdi-spec", "a CDI spec is out of date: %s", fault).
					WithFix("Restart the driver's pod, which rewrites its claims' specs. For a standalone spec, run `fabricwire cdi generate` again, best with --watch.")
				f.File = "/" + name
				findings = append(findings, f)
			}
		}
	}
	return findings
}

// specFault returns the first thing wrong with one of this project's specs.
func specFault(file string, data []byte, s device.Snapshot, driver string) string {
	parsed, err := parseSpec(data)
	if err != nil {
		if strings.HasPrefix(file, driver) || strings.HasPrefix(file, "fabricwire") {
			return "it cannot be parsed"
		}
		return ""
	}
	if vendor, _, _ := strings.Cut(parsed.Kind, "/"); vendor != driver && vendor != standaloneVendor {
		return ""
	}
	type owned struct {
		device.Node
		owner device.Device
	}
	live, verbsNames := map[string]owned{}, map[string]bool{}
	// A pod keeps a card that is excluded after it starts.
	for _, d := range slices.Concat(s.Devices, s.Excluded) {
		verbsNames[d.IBName] = true
		for _, node := range slices.Concat(d.Nodes, d.UMADNodes) {
			live[node.Path] = owned{node, d}
		}
	}
	if s.RDMACM != nil {
		live[s.RDMACM.Path] = owned{Node: *s.RDMACM}
	}
	for _, d := range parsed.Devices {
		for _, node := range d.Edits.Nodes {
			now, present := live[node.Path]
			switch name := pciName.FindString(d.Name); {
			case !present:
				return fmt.Sprintf("it gives %s, which belongs to no usable device", node.Path)
			case node.Major != 0 && now.Node != node:
				return fmt.Sprintf("it gives %s, which is now %d:%d", node, now.Major, now.Minor)
			case now.owner.Name == "":
			case name != "" && name != now.owner.Name, verbsNames[d.Name] && d.Name != now.owner.IBName:
				return fmt.Sprintf("it gives %s as %s, but that now belongs to %s", node.Path, d.Name, describe(now.owner.Address, now.owner.IBName))
			}
		}
	}
	return ""
}
