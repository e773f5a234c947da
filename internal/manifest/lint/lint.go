// Package lint finds what in a workload's manifests would keep it from using the fabric, or give it more than it needs.
package lint

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// Files checks the named files together, so that a pod in one may use a claim template in another. A file that
// cannot be read is a finding. The findings are in the order of the files and their lines, and never nil.
func Files(names []string, open func(name string) (io.ReadCloser, error)) []finding.Finding {
	catalog := workload.Catalog{}
	files, errs := make([]*source.File, len(names)), make([]error, len(names))
	for i, name := range names {
		if files[i], errs[i] = read(name, open); errs[i] == nil {
			catalog.Add(files[i])
		}
	}
	findings := []finding.Finding{}
	for i, name := range names {
		l := &linter{catalog: catalog, file: name, seen: map[finding.Finding]bool{}}
		if errs[i] != nil {
			l.unreadable(errs[i])
		} else {
			l.check(files[i])
		}
		slices.SortStableFunc(l.findings, func(a, b finding.Finding) int { return cmp.Compare(a.Line, b.Line) })
		findings = append(findings, l.findings...)
	}
	return findings
}

func read(name string, open func(string) (io.ReadCloser, error)) (*source.File, error) {
	r, err := open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	return source.Read(r)
}

// A linter checks one file.
type linter struct {
	catalog  workload.Catalog
	file     string
	findings []finding.Finding
	seen     map[finding.Finding]bool // aliases bring the same line up again
}

// A rule is one kind of finding.
type rule struct {
	code     string
	severity finding.Severity
	fix      string
}

func (r rule) as(severity finding.Severity) rule {
	r.severity = severity
	return r
}

func (l *linter) report(r rule, line int, format string, args ...any) {
	f := finding.Finding{Code: r.code, Severity: r.severity, Message: fmt.Sprintf(format, args...), Fix: r.fix, File: l.file, Line: line}
	if !l.seen[f] {
		l.seen[f] = true
		l.findings = append(l.findings, f)
	}
}

func (l *linter) unreadable(err error) {
	r := rule{"unreadable-manifest", finding.Error, "name a readable YAML or JSON file, or - for standard input"}
	if fault, ok := errors.AsType[*source.Error](err); ok {
		if r.fix = fault.Fix; fault.Helm {
			r.code = "helm-template"
		}
		l.report(r, fault.Line, "%s", fault.Message)
		return
	}
	if inPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = inPath.Err
	}
	l.report(r, 0, "%v", err)
}

func (l *linter) check(file *source.File) {
	for _, doc := range file.Documents {
		for _, claim := range workload.Claims(doc.Root) {
			l.checkClaim(claim)
		}
		pods := workload.Pods(doc.Root)
		// An MPI launcher has no device, but passes its settings to workers that do.
		fabrics := map[*source.Node]workload.Fabric{}
		collectives := map[*source.Node]bool{}
		for _, pod := range pods {
			fabrics[pod.Owner.Node] |= l.checkPod(pod)
			collectives[pod.Owner.Node] = collectives[pod.Owner.Node] || usesCollectives(pod)
		}
		for _, pod := range pods {
			for _, c := range pod.Containers {
				l.checkSettings(c, fabrics[pod.Owner.Node], collectives[pod.Owner.Node])
			}
		}
	}
}
