package doctor

import (
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// Views describes the redacted copy of a node's logs and configuration that the driver's pod has in their place.
type Views struct {
	Taken time.Time `json:"taken"`
	// Files are the paths on the node of the files that were copied.
	Files []string `json:"files,omitempty"`
	// Unread gives the cause for each path that could not be read. In the copy it is a link to itself,
	// so that no reader takes it for missing or empty.
	Unread map[string]string `json:"unread,omitempty"`
	// Outdated is true if the runtime has started since, and so may have read another configuration.
	Outdated bool `json:"outdated,omitempty"`
}

// ReadViews reads every log and configuration file that a check could want, whichever runtime the node has.
// configs are containerd's main files in unusual places. It shows the checks no device, since cards may appear later.
func ReadViews(fsys fs.FS, configs []string) {
	installer(fsys, device.Snapshot{})
	// The driver's pod has these directories themselves, and a copy would hide them.
	const nowhere = "/nonexistent"
	setup := Setup{KubeletDir: nowhere, CDIDir: nowhere, DevicePluginDir: nowhere, NRISocket: nowhere}
	for _, setup.Runtime = range []string{"", "containerd://1.7.0", "containerd://2.0.0", "cri-o://1.34.0"} {
		judgeRuntime(fsys, device.Snapshot{}, setup)
	}
	setup.Runtime = ""
	for _, setup.RuntimeConfig = range configs {
		judgeRuntime(fsys, device.Snapshot{}, setup)
	}
}

// explain puts the node's own cause in the place of the copy's, where a file could not be read.
func (v *Views) explain(findings []finding.Finding) []finding.Finding {
	if v == nil {
		return findings
	}
	for i := range findings {
		for name, cause := range v.Unread {
			findings[i].Message = strings.Replace(findings[i].Message, name+": "+syscall.ELOOP.Error(), name+": "+cause, 1)
		}
	}
	return findings
}

// date says how old the evidence for the runtime's findings is, and withdraws those that a restart may have overtaken.
func (v *Views) date(findings []finding.Finding) []finding.Finding {
	if v == nil {
		return findings
	}
	taken := v.Taken.UTC().Format(time.RFC3339)
	fromCopy := func(f finding.Finding) bool { return slices.Contains(v.Files, f.File) }
	if v.Outdated {
		return append(slices.DeleteFunc(findings, fromCopy),
			finding.NotChecked(configSubject, "the runtime has restarted since this pod copied its configuration at %s", taken).
				WithFix("Run doctor under `kubectl debug node`, or replace the driver's pod."))
	}
	for i, f := range findings {
		if fromCopy(f) {
			findings[i].Fix += " This pod's copy of the file is from " + taken + "; only a new pod sees a change."
		}
	}
	return findings
}
