package status

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/fabricwire/fabricwire/internal/text"
)

// shownObstacles keeps the answer for a pod to one screen. JSON has them all.
const shownObstacles = 10

// Print writes the table of nodes or, if there is a pod, the answer for it.
func (c Cluster) Print(w io.Writer) error {
	var out bytes.Buffer
	if c.Pod != nil {
		c.Pod.print(&out)
	} else {
		c.printNodes(&out)
	}
	for _, refusal := range c.NotChecked {
		line(&out, "Not checked: %s", refusal)
	}
	_, err := out.WriteTo(w)
	return err
}

// line prints one line, in which nothing from the cluster can act on a terminal.
func line(out *bytes.Buffer, format string, args ...any) {
	out.WriteString(text.Plain(fmt.Sprintf(format, args...)) + "\n")
}

func (c Cluster) printNodes(out *bytes.Buffer) {
	var cells bytes.Buffer
	table := tabwriter.NewWriter(&cells, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "NODE\tSTATE\tEXPECTED\tPUBLISHED\tHEALTHY\tALLOCATED\tCAUSE")
	states, fixed := map[State]int{}, map[string][]string{}
	var fixes []Node
	for _, n := range c.Nodes {
		state := string(n.State)
		if n.Tainted {
			state += ",Tainted"
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%s\t%s\n",
			text.Plain(n.Name), state, number(n.Expected, "-"), n.Published, n.Healthy, number(n.Allocated, "?"), text.Plain(n.Cause))
		states[n.State]++
		if n.Fix != "" {
			if fixed[n.Fix] == nil {
				fixes = append(fixes, n)
			}
			fixed[n.Fix] = append(fixed[n.Fix], n.Name)
		}
	}
	_ = table.Flush()
	if len(c.Nodes) > 0 {
		for row := range strings.Lines(cells.String()) {
			out.WriteString(strings.TrimRight(row, " \n") + "\n")
		}
		out.WriteString("\n")
	}
	for _, n := range fixes[:min(len(fixes), shownObstacles)] {
		line(out, "Fix for %s: %s", text.Some(fixed[n.Fix], 3), n.Fix)
	}
	line(out, "%s: %d not ready, %d degraded, %d ready, %d without devices", text.Count(len(c.Nodes)+c.Omitted, "node"),
		states[NotReady], states[Degraded], states[Ready], states[NoDevices]+c.Omitted)
}

func number(n *int, absent string) string {
	if n == nil {
		return absent
	}
	return strconv.Itoa(*n)
}

func (p Pod) print(out *bytes.Buffer) {
	head := fmt.Sprintf("Pod %s/%s is %s", p.Namespace, p.Name, p.Phase)
	if p.Node != "" {
		head += " on node " + p.Node
	}
	if p.Cause != "" {
		head += ": " + p.Cause
	}
	line(out, "%s", head)
	for i, o := range p.Obstacles {
		if i == shownObstacles {
			line(out, "  and %s, which -o json shows", text.Count(len(p.Obstacles)-i, "more cause"))
			break
		}
		switch {
		case len(o.Nodes) > 1:
			line(out, "  each of %s %s", text.Some(o.Nodes, 3), o.Cause)
			if o.Detail != "" {
				line(out, "    on %s: %s", o.Nodes[0], o.Detail)
			}
		case o.Detail != "":
			line(out, "  %s %s", o.Nodes[0], o.Cause)
			line(out, "    %s", o.Detail)
		default:
			line(out, "  %s %s", o.Nodes[0], o.Cause)
		}
	}
	if p.Scheduler != "" {
		line(out, "The scheduler says: %s", p.Scheduler)
	}
}
