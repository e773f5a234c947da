// Package migrate rewrites manifests that ask for EFAs as an extended resource so that they use claims.
package migrate

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/align"
	"github.com/fabricwire/fabricwire/internal/manifest/kustomize"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// Options say how to convert. The zero value is the default.
type Options struct {
	// Class is the DeviceClass that the claims ask for; api.EFAClass if empty.
	Class string
	// DropPrivileges removes privileged and IPC_LOCK from containers that have EFAs.
	DropPrivileges bool
	// Machine, if set, is the kind of node that the pods run on.
	Machine *align.Machine
	// Align moves their accelerators into the claims too, so that each gets the EFAs next to it. It needs Machine.
	Align bool
	// AcceleratorClass is the DeviceClass for those accelerators, if not the usual one.
	AcceleratorClass string
	// Lenient is as in a claim.Request.
	Lenient bool
	// Role is the file's part in a Kustomize base or overlay.
	Role kustomize.Role
}

// File returns the converted manifest in UTF-8, and notes on what changes with it and on what was left alone.
func File(r io.Reader, options Options) ([]byte, []finding.Finding, error) {
	file, err := source.Read(r)
	if err != nil {
		return nil, nil, err
	}
	options.Class = cmp.Or(options.Class, api.EFAClass)
	m := &migration{Options: options, catalog: workload.NewCatalog(file), written: map[templateKey]string{}}
	for _, doc := range file.Documents {
		m.document(doc)
	}
	return file.Bytes(), m.finalNotes(), nil
}

// A migration converts one file.
type migration struct {
	Options
	catalog workload.Catalog
	written map[templateKey]string // the text of the templates that earlier documents got
	notes   []finding.Finding
}

// A conversion is the change to one document. Its notes and templates count only if its edit applies.
type conversion struct {
	*migration
	edit      *source.Edit
	templates map[templateKey]string
	pending   []finding.Finding
	first     int // the line of the first change
}

func (m *migration) document(doc *source.Document) {
	c := &conversion{migration: m, edit: doc.Edit(), templates: map[templateKey]string{}}
	pods := slices.DeleteFunc(workload.Pods(doc.Root), func(pod *workload.Pod) bool { return pod.Form == workload.Custom })
	for _, pod := range pods {
		if m.Role == kustomize.Patch {
			pod.InPatchFile()
		}
		m.noteOtherCards(pod)
		c.pod(pod)
	}
	m.noteMentions(doc.Root, pods)
	if err := c.edit.Apply(); err != nil {
		m.leave(c.first, "write the shared part out in full, and run migrate again", "the whole document: %v", err)
		return
	}
	m.notes = append(m.notes, c.pending...)
	maps.Copy(m.written, c.templates)
}

func (c *conversion) remove(n, keep *source.Node) {
	c.first = cmp.Or(c.first, n.Line)
	c.edit.Remove(n, keep)
}

func (c *conversion) note(code string, severity finding.Severity, line int, fix, format string, args ...any) {
	c.pending = append(c.pending, finding.Finding{Code: code, Severity: severity, Line: line, Fix: fix, Message: fmt.Sprintf(format, args...)})
}

// leave notes something that stays as it is. That is no error, since fabricwire serves the extended resource too.
func (m *migration) leave(line int, fix, format string, args ...any) {
	m.notes = append(m.notes, finding.Finding{
		Code: "not-converted", Severity: finding.Warning, Line: line, Fix: fix, Message: "left alone " + fmt.Sprintf(format, args...),
	})
}

// noteOtherCards reports the limits for other cards. One unit is a card under some device plugins, and all cards under others.
func (m *migration) noteOtherCards(pod *workload.Pod) {
	for _, container := range pod.Containers {
		for _, name := range container.OtherCardResources() {
			m.leave(container.Resource(name)[0].Line,
				"nothing, if a pool or class of the chart has that extendedResourceName (docs/install.md#make-pools); or write a claim with `fabricwire template`",
				"%s in %s: the manifest does not say how many cards one unit of it is", workload.Short(name), container)
		}
	}
}

// noteMentions reports the uses of a resource that are in no pod spec.
func (m *migration) noteMentions(root *source.Node, pods []*workload.Pod) {
	const stillServed = "nothing, as fabricwire serves limits too"
	for at := range workload.Mentions(root, pods) {
		switch at.Place {
		case workload.InQuota:
			m.leave(at.Line, "add a quota for the device class", "%s: its quota counts %s, which claims do not use", at.Owner, at.Resource)
		case workload.InField:
			m.leave(at.Line, stillServed, "%s: it has %s outside a pod spec's containers, where a claim has no known place", at.Owner, at.Resource)
		case workload.InString:
			m.leave(at.Line, stillServed+"; or "+renderFirst, "%s: it has %s inside a string", at.Owner, at.Resource)
		case workload.InPatchPath:
			m.leave(at.Line, renderFirst, "%s: it sets %s in a JSON patch", at.Owner, at.Resource)
		}
	}
}

// renderFirst is the fix for a part of a manifest. A base that is converted alone gets its limit back from the patch.
const renderFirst = "run migrate on the rendered manifest, such as the output of `kubectl kustomize`, and leave its sources as they are"

// wholeFileCodes are those of notes that say the same of every pod.
var wholeFileCodes = []string{"autoscaler", "variable-count", "check-operator", "check-scheduler", "accelerator-claim", "large-count", "kustomize-names"}

// finalNotes orders the notes, and says once what holds for the whole file or what aliases repeat.
func (m *migration) finalNotes() []finding.Finding {
	slices.SortStableFunc(m.notes, func(a, b finding.Finding) int { return cmp.Compare(a.Line, b.Line) })
	seen := map[finding.Finding]bool{}
	return slices.DeleteFunc(m.notes, func(note finding.Finding) bool {
		if slices.Contains(wholeFileCodes, note.Code) {
			note.Line = 0
		}
		repeated := seen[note]
		seen[note] = true
		return repeated
	})
}
