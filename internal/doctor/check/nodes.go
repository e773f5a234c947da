package check

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/natural"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

const nodeDir = "/dev/infiniband"

// Node is a device node that the container has or should have.
type Node struct {
	Path   string      `json:"path"`
	IBName string      `json:"ibName,omitempty"`
	Type   device.Type `json:"type,omitempty"`
	// Granted is nil if the container has no claim's metadata, or the node is no verbs node.
	Granted  *bool `json:"granted,omitempty"`
	Visible  bool  `json:"visible"`
	Openable bool  `json:"openable"`
	// Errno is the name of the error from open(2), such as EPERM.
	Errno string `json:"errno,omitempty"`

	errno syscall.Errno
	// stale says how the node differs from the device that it should be.
	stale string
	// listed is true if the container's sysfs has a usable device behind the node.
	listed bool
	// provider is rdma-core's for that device, if it is known.
	provider string
	// An EFA has either answered or is unresponsive, unless it was not asked.
	answer       Answer
	unresponsive bool
}

func (n Node) verbs() bool   { return strings.HasPrefix(path.Base(n.Path), "uverbs") }
func (n Node) isEFA() bool   { return n.Type == device.EFA }
func (n Node) foreign() bool { return n.Granted != nil && !*n.Granted }

func (c *container) scan(fsys fs.FS) (device.Snapshot, error) {
	host := device.FromFS(fsys)
	c.cards.Apply(host)
	return host.Scan()
}

// survey finds the nodes, and reports what it could not look at.
func (c *container) survey() (findings []finding.Finding) {
	var err error
	if c.sysfs, err = c.scan(c.fsys); err != nil {
		findings = append(findings, finding.NotChecked("sysfs", "%v", err).WithFix("Mount /sys in the container."))
	}
	grants, grantsErr := readGrants(c.fsys)
	paths := slices.Collect(maps.Keys(grants))
	names, err := hostfs.List(c.fsys, nodeDir[1:])
	if err != nil {
		findings = append(findings, finding.NotChecked(nodeDir, "%v", err).WithFix("Make the directory readable for the container's user."))
	}
	for _, name := range names {
		// Opening issm would make this process the subnet manager, and libraries need no umad.
		if strings.HasPrefix(name, "uverbs") || name == "rdma_cm" {
			paths = append(paths, path.Join(nodeDir, name))
		}
	}
	natural.Sort(paths)
	for _, nodePath := range slices.Compact(paths) {
		if !slices.ContainsFunc(c.sysfs.Excluded, func(d device.Device) bool { return d.Nodes[0].Path == nodePath }) {
			c.addNode(nodePath, grants)
		}
	}
	if grantsErr != nil || len(grants) == 0 && len(c.nodes) > 0 {
		findings = append(findings, finding.NotChecked("granted and foreign nodes", "%v", cmp.Or(grantsErr, errors.New("the container has no claim's device metadata"))).
			WithFix("That is normal without a claim, as under Podman. In a pod, name the claim in the container's resources.claims."))
	}
	return findings
}

func (c *container) addNode(nodePath string, grants map[string]granted) {
	g, isGranted := grants[nodePath]
	n := Node{Path: nodePath, IBName: g.ibName, Type: g.kind}
	if _, err := fs.Lstat(c.fsys, nodePath[1:]); err == nil {
		err = c.process.Open(nodePath)
		n.Visible, n.Openable = true, err == nil
		if err != nil {
			errno, _ := errors.AsType[syscall.Errno](err)
			n.errno = cmp.Or(errno, unix.EINVAL)
			n.Errno = unix.ErrnoName(n.errno)
		}
	}
	if n.verbs() {
		if len(grants) > 0 {
			n.Granted = &isGranted
		}
		c.identify(&n, g)
	}
	c.nodes = append(c.nodes, n)
}

// identify finds the device behind a verbs node, as libibverbs does.
func (c *container) identify(n *Node, g granted) {
	ibName := hostfs.Optional(c.fsys, "sys/class/infiniband_verbs/"+path.Base(n.Path)+"/ibdev")
	n.IBName = cmp.Or(ibName, n.IBName)
	if i := slices.IndexFunc(c.sysfs.Devices, func(d device.Device) bool { return d.Nodes[0].Path == n.Path }); i >= 0 {
		d := c.sysfs.Devices[i]
		n.Type, n.listed, n.provider = d.Type, true, providerOf(d)
		if strings.HasPrefix(g.name, "pci-") && strings.HasPrefix(d.Name, "pci-") && g.name != d.Name {
			n.stale = fmt.Sprintf("%s was granted as %s, but now belongs to %s", n.Path, g.name, d.Name)
		}
		if !n.foreign() {
			c.devices = append(c.devices, d)
		}
	} else if i := slices.IndexFunc(c.sysfs.Skipped, func(s device.Skipped) bool { return ibName != "" && s.IBName == ibName }); i >= 0 {
		skipped := c.sysfs.Skipped[i]
		n.Type = cmp.Or(skipped.Type, n.Type)
		if skipped.Code == device.NodeMismatch {
			n.stale = skipped.Reason
		}
	}
	if !n.foreign() && n.Type != "" {
		c.efa, c.other = c.efa || n.isEFA(), c.other || !n.isEFA()
	}
}

// paths lists the nodes that match.
func (c *container) paths(match func(Node) bool) string {
	var paths []string
	for _, n := range c.nodes {
		if match(n) {
			paths = append(paths, n.Path)
		}
	}
	return strings.Join(paths, ", ")
}

func (c *container) judgeNodes(expect int) (findings []finding.Finding) {
	add := func(severity finding.Severity, code, format, list, fix string) {
		if list != "" {
			findings = append(findings, finding.New(severity, code, format, list).WithFix(fix))
		}
	}
	own := func(n Node) bool { return n.verbs() && !n.foreign() }
	if c.paths(own) == "" {
		return []finding.Finding{finding.New(finding.Error, "no-verbs-node", "this container has no node in %s", nodeDir).
			WithFix("Give this container a limit such as vpc.amazonaws.com/efa or a claim, or give Podman or Docker " +
				"--device fabricwire.io/device=all. If you did, run `fabricwire doctor` on the node.")}
	}
	add(finding.Error, "granted-node-missing", "the claim grants %s, which this container lacks",
		c.paths(func(n Node) bool { return own(n) && !n.Visible }),
		"Remove any volume mounted over /dev or /dev/infiniband; otherwise run `fabricwire doctor` on the node.")
	for _, n := range c.nodes {
		if own(n) {
			add(finding.Error, "node-stale", "%s", n.stale, "The devices were renumbered after this container started: restart it.")
		}
	}
	findings = append(findings, c.unopenable()...)
	add(finding.Warning, "foreign-nodes", "this container sees nodes that no claim of its own grants: %s", c.paths(Node.foreign),
		"Remove any hostPath volume for /dev/infiniband and `privileged`. NVIDIA's device plugin 0.19.0 to 0.19.2 also injects every node: use another version.")
	fix := "Check that /sys is mounted, and run `fabricwire doctor` on the node."
	if c.sysfs.ExclusiveNetns {
		fix = "The node's RDMA netns mode is exclusive: make it shared, or use hostNetwork."
	}
	add(finding.Error, "device-not-listed", "this container's sysfs has no usable verbs device for %s, so libraries will find none",
		c.paths(func(n Node) bool { return own(n) && n.Visible && !n.listed && n.stale == "" }), fix)
	usable := 0
	for _, d := range c.devices {
		if d.Up() && slices.ContainsFunc(c.nodes, func(n Node) bool { return n.Path == d.Nodes[0].Path && n.Openable && n.stale == "" && !n.unresponsive }) {
			usable++
		}
	}
	if usable < expect {
		findings = append(findings, finding.New(finding.Error, "too-few-devices", "%d of %s are usable in this container", usable, text.Count(expect, "expected device")).
			WithFix("Mend what the other findings name, or raise the count in the claim or the limit."))
	}
	return findings
}

// unopenable gives a finding for each errno. A foreign node counts only for a job
// with EFA: libfabric gives up on every EFA when any card that libibverbs lists fails to open.
func (c *container) unopenable() (findings []finding.Finding) {
	matters := func(n Node) bool {
		return n.errno != 0 && (!n.foreign() || c.efa && c.stack.verbs.lists(n))
	}
	seen := map[syscall.Errno]bool{}
	for _, first := range c.nodes {
		if !matters(first) || seen[first.errno] {
			continue
		}
		seen[first.errno] = true
		same := func(n Node) bool { return matters(n) && n.errno == first.errno }
		f := finding.New(finding.Error, "node-not-openable", "cannot open %s: %s (%v)", c.paths(same), first.Errno, first.errno).WithFix(errnoFix(first.errno))
		if c.paths(func(n Node) bool { return same(n) && n.verbs() }) == "" {
			f.Severity = finding.Warning
			f.Message += "; only programs that connect through librdmacm need it"
		} else if c.efa {
			f.Message += "; one such node makes libfabric drop every EFA, and NCCL then uses TCP"
		}
		findings = append(findings, f)
	}
	return findings
}

func errnoFix(errno syscall.Errno) string {
	switch errno {
	case unix.EPERM:
		return "The device cgroup denies it, as it does any node from a hostPath volume: remove the volume, and get devices through a claim."
	case unix.EACCES:
		return "The node's mode, a nodev mount or SELinux denies this user. A bound node keeps the host's mode: make that 0666."
	case unix.ENXIO, unix.ENODEV, unix.EIO:
		return "No driver answers at these numbers: run `fabricwire doctor` on the node, and restart the container."
	}
	return "Run `fabricwire doctor` on the node."
}
