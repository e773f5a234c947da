package check

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/manifest/align"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// alignment finds GPUs and cards in different PCIe groups. A resource limit cannot prevent that, because the kubelet
// does not tell a device plugin which GPUs the pod has.
func (c *container) alignment() []finding.Finding {
	const subject = "alignment of GPUs and cards"
	notChecked := func(why error) []finding.Finding {
		return []finding.Finding{finding.NotChecked(subject, "%v", why).
			WithFix("Compare the GPUs' addresses with the groups that `fabricwire list -o tree` shows on the node.")}
	}
	if len(c.devices) == 0 {
		return nil
	}
	gpus, err := c.gpus()
	if err != nil {
		return notChecked(err)
	}
	if len(gpus) == 0 {
		return nil
	}
	host, err := c.scan(withoutDev{c.fsys})
	if err != nil {
		return notChecked(err)
	}
	mismatch, err := align.Compare(host, gpus, c.devices)
	switch {
	case err != nil:
		return notChecked(err)
	case mismatch == nil && host.ExclusiveNetns && slices.ContainsFunc(host.Skipped, device.Skipped.Faulty):
		return notChecked(errors.New("the node's RDMA netns mode is exclusive, which hides its other cards"))
	case mismatch == nil:
		return nil
	case len(gpus) == len(c.hostGPUs()) && slices.ContainsFunc(c.nodes, Node.foreign):
		return []finding.Finding{finding.NotChecked(subject, "this container sees every GPU and other containers' cards, so its own GPUs are not known").
			WithFix("Remove `privileged` and any hostPath volume for /dev.")}
	}
	return []finding.Finding{finding.New(finding.Warning, "gpus-not-aligned",
		"this container's GPUs and cards are in different PCIe groups, which slows the traffic between them: %s", describe(mismatch)).
		WithFix("Resource limits cannot pair cards with GPUs, but a claim can: convert the manifest with `fabricwire migrate --align`.")}
}

func describe(m *align.Mismatch) string {
	var parts []string
	if m.GPUs != nil {
		parts = append(parts, fmt.Sprintf("it has no card in the %s of GPU %s", m.Group, text.Some(m.GPUs, 4)))
	}
	if m.Cards != nil {
		parts = append(parts, fmt.Sprintf("it has no GPU in the %s of %s", m.Group, text.Some(m.Cards, 4)))
	}
	return strings.Join(parts, "; ")
}

// withoutDev hides the container's /dev. A scan then goes by sysfs alone, and so also returns the cards whose nodes
// the container lacks.
type withoutDev struct{ fs.FS }

func (w withoutDev) ReadLink(name string) (string, error) { return fs.ReadLink(w.FS, name) }

func (w withoutDev) Lstat(name string) (fs.FileInfo, error) {
	if name == "dev" || strings.HasPrefix(name, "dev/") {
		return nil, &fs.PathError{Op: "lstat", Path: name, Err: fs.ErrNotExist}
	}
	return fs.Lstat(w.FS, name)
}
