// Package verifytest has a stand-in for a test pod with its cards, for tests of more nodes than a lab can have.
package verifytest

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/verify/tool"
	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

const prefix = "card-"

// CardName is that of the EFA on a rail.
func CardName(rail int) string { return fmt.Sprint(prefix, rail) }

// Pod holds an EFA on each rail.
type Pod struct {
	// Gbps is the speed of each card, or 0 for a silent one.
	Gbps     []float64
	Findings []finding.Finding
	// LinkGbps has the rates of the rails' links, where they matter. Absent rails are on the node, but not in the pod.
	LinkGbps map[int]float64
	Absent   map[int]bool
	// Failure is what a silent card gives, if not "no answer".
	Failure string
	// Starved and Receiving are what it says of each run.
	Starved, Receiving bool
}

// Serve answers one connection. The two ends of a run tell each other their speed, and report the lower.
func (p *Pod) Serve(in io.Reader, out io.Writer) error {
	replies, speeds := wire.NewWriter[wire.Reply](out), map[uint64]float64{}
	return wire.Read(in, func(request wire.Request) {
		reply := wire.Reply{ID: request.ID}
		switch {
		case request.Hello:
			reply.Version = wire.Version
		case request.Describe:
			reply.Inventory = &wire.Inventory{CPUs: 192, Findings: p.Findings}
			for rail := range p.Gbps {
				reply.Inventory.Cards = append(reply.Inventory.Cards, wire.Card{
					Name: CardName(rail), Type: device.EFA, Index: rail, Granted: !p.Absent[rail], LinkGbps: p.LinkGbps[rail],
				})
			}
		case request.Start != nil:
			rail, _ := strconv.Atoi(strings.TrimPrefix(request.Start.Card, prefix))
			speeds[request.ID], reply.Data = p.Gbps[rail], fmt.Append(nil, p.Gbps[rail])
		case request.Data != nil:
			other, _ := strconv.ParseFloat(string(request.Data), 64)
			reply.Done = &wire.Done{Figures: tool.Figures{Gbps: min(speeds[request.ID], other), Micros: 15}}
			if reply.Done.Gbps == 0 {
				reply.Done = &wire.Done{Failure: cmp.Or(p.Failure, "no answer")}
			}
			reply.Done.Starved, reply.Done.Receiving = p.Starved, p.Receiving
		default:
			return
		}
		_ = replies.Write(reply) // Read ends with the connection
	})
}
