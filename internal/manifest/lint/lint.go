// Package lint finds what in a workload's manifests would keep it from using the fabric, or give it more than it needs.
package lint

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/kustomize"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// Paths checks files and directories together, so that a pod in one may use a claim template in another. The path - is
// stdin. A file that cannot be read is a finding. The findings are in the order of the files and their lines, and never nil.
func Paths(paths []string, stdin io.Reader) []finding.Finding {
	var inputs []input
	var files []*source.File
	for _, path := range paths {
		inputs = append(inputs, readPath(path, stdin)...)
	}
	for _, in := range inputs {
		if in.err == nil {
			files = append(files, in.file)
		}
	}
	maps, kustomizations := configMapsOf(files...), kustomize.Index{}
	catalog := workload.NewCatalog(files...)
	unused, searches := unusedTemplates(catalog, files), map[*workload.Claim]search{}
	findings := []finding.Finding{}
	for _, in := range inputs {
		l := &linter{catalog: catalog, configMaps: maps, unused: unused, searches: searches, file: in.name, seen: map[finding.Finding]bool{}}
		if in.err != nil {
			l.unreadable(in.err)
		} else {
			catalog.Prefer(in.file)
			l.ownConfigMaps = configMapsOf(in.file)
			l.inPatch = kustomizations.RoleOf(in.name) == kustomize.Patch
			for _, doc := range in.file.Documents {
				l.check(doc.Root)
			}
		}
		slices.SortStableFunc(l.findings, func(a, b finding.Finding) int { return cmp.Compare(a.Line, b.Line) })
		findings = append(findings, l.findings...)
	}
	return findings
}

// A linter checks one file.
type linter struct {
	catalog  workload.Catalog
	unused   []*workload.Claim
	searches map[*workload.Claim]search // many pods may name one claim
	file     string
	inPatch  bool
	// configMaps are those of all the files.
	configMaps, ownConfigMaps workload.Names[configMap]
	findings                  []finding.Finding
	seen                      map[finding.Finding]bool // aliases bring the same line up again
	// environments are those of the containers of the job that is being checked.
	environments map[*source.Node]environment
	// ignored are the codes in the annotation of the object that is being checked.
	ignored map[string]bool
}

// A rule is one kind of finding.
type rule struct {
	code     string
	severity finding.Severity
	fix      string
}

var allCodes []string

func newRule(code string, severity finding.Severity, fix string) rule {
	allCodes = append(allCodes, code)
	return rule{code, severity, fix}
}

// Codes returns the code of every kind of finding, in order.
func Codes() []string { return slices.Sorted(slices.Values(allCodes)) }

func (r rule) as(severity finding.Severity) rule {
	r.severity = severity
	return r
}

func (r rule) withFix(fix string) rule {
	r.fix = fix
	return r
}

func (l *linter) report(r rule, line int, format string, args ...any) {
	f := finding.Finding{Code: r.code, Severity: r.severity, Message: fmt.Sprintf(format, args...), Fix: r.fix, File: l.file, Line: line}
	if !l.seen[f] && !l.ignored[r.code] {
		l.seen[f] = true
		l.findings = append(l.findings, f)
	}
}

// enter makes an object the one that is being checked.
func (l *linter) enter(object workload.Object) {
	l.ignored = map[string]bool{}
	list := object.Node.Text("metadata", "annotations", api.LintIgnoreAnnotation)
	for code := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		l.ignored[code] = true
	}
}

func (l *linter) check(root *source.Node) {
	for class := range workload.Objects(root, "DeviceClass") {
		l.enter(class)
		l.checkSelectors(class, class.Node.Get("spec"), false)
		l.checkConfigs(class, class.Node.Items("spec", "config"))
	}
	for _, claim := range l.catalog.Claims(root) {
		l.enter(claim.Object)
		l.checkClaim(claim)
	}
	for _, j := range jobsOf(root, l.inPatch) {
		l.enter(j.Object)
		l.checkJob(j)
	}
}
