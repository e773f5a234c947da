package check

import (
	"cmp"
	"io"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/terminal"
)

// Print writes the report for a person.
func (r Report) Print(w io.Writer) error {
	page := terminal.NewPage(w)
	var rows [][]terminal.Span
	for _, n := range r.Nodes {
		granted, open := terminal.Text("unknown"), terminal.Bad.Of(n.Errno)
		if n.Granted != nil {
			granted = yesNo(*n.Granted)
		}
		if n.Openable {
			open = terminal.Good.Of("ok")
		}
		rows = append(rows, append(terminal.Normal.Each(n.Path, n.IBName, string(n.Type)), granted, yesNo(n.Visible), open))
	}
	if rows != nil {
		page.Table([]string{"NODE", "VERBS NAME", "TYPE", "GRANTED", "VISIBLE", "OPEN"}, rows)
	}
	page.Line(terminal.Heading.Of("memlock"), terminal.Text(": %s", cmp.Or(r.Memlock, "-")))
	finding.Section(page, "check", r.Findings)
	return page.Flush()
}

func yesNo(b bool) terminal.Span {
	if b {
		return terminal.Text("yes")
	}
	return terminal.Bad.Of("no")
}
