package status

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/output/terminal"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// shownObstacles keeps the answer for a pod to one screen. JSON has them all.
const shownObstacles = 10

// Print writes the table of nodes or, if there is a pod, the answer for it.
func (c Cluster) Print(w io.Writer) error {
	page := terminal.NewPage(w)
	if c.Pod != nil {
		c.Pod.print(page)
	} else {
		c.printNodes(page)
	}
	for _, refusal := range c.NotChecked {
		page.Linef("Not checked: %s", refusal)
	}
	return page.Flush()
}

var styles = map[State]terminal.Style{NotReady: terminal.Bad, Degraded: terminal.Warning, Ready: terminal.Good}

func (c Cluster) printNodes(page *terminal.Page) {
	var rows [][]terminal.Span
	states, fixed := map[State]int{}, map[string][]string{}
	var fixes []Row
	for _, n := range c.Nodes {
		state := string(n.State)
		if n.Tainted {
			state += ",Tainted"
		}
		rows = append(rows, append([]terminal.Span{terminal.Normal.Of(n.Name), styles[n.State].Of(state)},
			terminal.Normal.Each(number(n.Expected, "-"), strconv.Itoa(n.Published), strconv.Itoa(n.Healthy), number(n.Allocated, "?"), n.Cause)...))
		states[n.State]++
		if n.Fix != "" {
			if fixed[n.Fix] == nil {
				fixes = append(fixes, n)
			}
			fixed[n.Fix] = append(fixed[n.Fix], n.Name)
		}
	}
	if rows != nil {
		page.Table([]string{"NODE", "STATE", "EXPECTED", "PUBLISHED", "HEALTHY", "ALLOCATED", "CAUSE"}, rows)
		page.Line()
	}
	for _, n := range fixes[:min(len(fixes), shownObstacles)] {
		page.Linef("Fix for %s: %s", text.Some(fixed[n.Fix], 3), n.Fix)
	}
	page.Linef("%s: %d not ready, %d degraded, %d ready, %d without devices", text.Count(len(c.Nodes)+c.Omitted, "node"),
		states[NotReady], states[Degraded], states[Ready], states[NoDevices]+c.Omitted)
}

func number(n *int, absent string) string {
	if n == nil {
		return absent
	}
	return strconv.Itoa(*n)
}

func (p Pod) print(page *terminal.Page) {
	head := fmt.Sprintf("Pod %s/%s is %s", p.Namespace, p.Name, p.Phase)
	if p.Node != "" {
		head += " on node " + p.Node
	}
	if p.Cause != "" {
		head += ": " + p.Cause
	}
	page.Linef("%s", head)
	for _, fault := range p.Faults {
		page.Linef("  %s", fault)
	}
	p.printCards(page)
	for i, o := range p.Obstacles {
		if i == shownObstacles {
			page.Linef("  and %s, which -o json shows", text.Count(len(p.Obstacles)-i, "more cause"))
			break
		}
		switch {
		case len(o.Nodes) > 1:
			page.Linef("  each of %s %s", text.Some(o.Nodes, 3), o.Cause)
			if o.Detail != "" {
				page.Linef("    on %s: %s", o.Nodes[0], o.Detail)
			}
		case o.Detail != "":
			page.Linef("  %s %s", o.Nodes[0], o.Cause)
			page.Linef("    %s", o.Detail)
		default:
			page.Linef("  %s %s", o.Nodes[0], o.Cause)
		}
	}
	if p.Scheduler != "" {
		page.Linef("The scheduler says: %s", p.Scheduler)
	}
}

func (p Pod) printCards(page *terminal.Page) {
	if len(p.Cards) == 0 {
		return
	}
	var rows [][]terminal.Span
	for _, c := range p.Cards {
		state := terminal.Good.Of("healthy")
		if c.failed() {
			state = terminal.Bad.Of(c.Fault)
		} else if c.Degraded {
			state = terminal.Warning.Of(health.LinkDegraded)
		}
		traffic := map[Traffic]terminal.Style{Moving: terminal.Good, Idle: terminal.Warning}[c.Traffic].Of(string(c.Traffic))
		sent, received := c.rates()
		rows = append(rows, slices.Concat(terminal.Normal.Each(c.Name, c.IBName), []terminal.Span{state, traffic},
			terminal.Normal.Each(sent, received, c.note())))
	}
	page.Line()
	page.Table([]string{"DEVICE", "VERBS NAME", "HEALTH", "TRAFFIC", "SENT", "RECEIVED", "NOTE"}, rows)
	if p.Traffic != "" {
		page.Line()
		page.Linef("%s", p.Traffic)
	}
}

// rates are in bits, as a link's speed is, or in packets for a card that counts no bytes.
func (c Card) rates() (sent, received string) {
	const bitsPerByte = 8
	if r := c.BytesPerSecond; r != nil {
		return scaled(r.Sent*bitsPerByte, "b/s"), scaled(r.Received*bitsPerByte, "b/s")
	}
	if r := c.PacketsPerSecond; r != nil {
		return scaled(r.Sent, "pkt/s"), scaled(r.Received, "pkt/s")
	}
	return "", ""
}

// scaled writes 1234567 as "1.2 M" before the unit.
func scaled(amount float64, unit string) string {
	prefixes := []string{"", "k", "M", "G"}
	for len(prefixes) > 1 && amount >= 1000 {
		amount, prefixes = amount/1000, prefixes[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(amount, 'f', 1, 64), ".0") + " " + prefixes[0] + unit
}

func (c Card) note() string {
	var notes []string
	if c.Reason != "" {
		notes = append(notes, c.Reason)
	}
	if c.Cordon != "" {
		notes = append(notes, "cordoned: "+c.Cordon)
	}
	if c.Shared {
		notes = append(notes, "shared")
	}
	return strings.Join(notes, "; ")
}
