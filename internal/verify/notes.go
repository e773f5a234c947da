package verify

import (
	"cmp"
	"slices"
	"sync"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/natural"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// notes keeps one finding of each code, with all the nodes that have it.
type notes struct {
	mu     sync.Mutex
	byCode map[string]*note
}

type note struct {
	// The Finding is that of the first node by name.
	finding.Finding
	first string
	nodes map[string]bool
}

// add takes "" for a finding of the whole run.
func (n *notes) add(f finding.Finding, node string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.byCode == nil {
		n.byCode = map[string]*note{}
	}
	known := n.byCode[f.Code]
	if known == nil {
		known = &note{f, node, map[string]bool{}}
		n.byCode[f.Code] = known
	}
	if natural.Compare(node, known.first) < 0 {
		known.Finding, known.first = f, node
	}
	if node != "" {
		known.nodes[node] = true
	}
}

// findings come with errors first.
func (n *notes) findings() []finding.Finding {
	all := []finding.Finding{}
	for _, known := range n.byCode {
		f := known.Finding
		switch {
		case len(known.nodes) == 1:
			f.Message = "on " + known.first + ": " + f.Message
		case len(known.nodes) > 1:
			f.Message = "on " + known.first + " and " + text.Count(len(known.nodes)-1, "other node") + ": " + f.Message
		}
		all = append(all, f)
	}
	slices.SortFunc(all, func(a, b finding.Finding) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), cmp.Compare(a.Code, b.Code))
	})
	return all
}
