package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unique"

	"golang.org/x/sync/errgroup"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/text"
	"github.com/fabricwire/fabricwire/internal/verify/report"
	"github.com/fabricwire/fabricwire/internal/verify/tool"
	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

// testedCard is one that a pod holds, and has the programs for.
type testedCard struct {
	// position is its place in the site's Cards.
	position int
	make     unique.Handle[cardMake]
}

type cardMake struct {
	kind     device.Type
	deviceID string
	linkGbps float64
	// rails is how many cards of the kind its node has.
	rails int
}

// takeInventories asks each pod what it has got.
func (r *run) takeInventories(ctx context.Context) {
	var asking errgroup.Group
	asking.SetLimit(nodePairsInFlight)
	for _, s := range r.pending() {
		asking.Go(func() error {
			r.adoptOrLose(ctx, s)
			return nil
		})
	}
	_ = asking.Wait() // each site keeps its own error
}

func (r *run) adoptOrLose(ctx context.Context, s *site) {
	inventory, err := r.describe(ctx, s)
	if err != nil {
		inventory, err = r.describe(ctx, s)
	}
	switch {
	case err == nil:
		r.adopt(s, inventory)
	case ctx.Err() != nil:
	case errors.Is(err, errOtherRelease):
		r.lose(s, report.CauseImage, err.Error())
	default:
		r.lose(s, report.CausePod, "attach to the test pod: "+err.Error())
	}
}

func (r *run) describe(ctx context.Context, s *site) (*wire.Inventory, error) {
	c, err := r.connect(ctx, s)
	if err != nil {
		return nil, err
	}
	defer c.close()
	question, patience := c.open(), answerTimeout+r.StartTimeout/stuckShare+r.PairTimeout
	question.send(wire.Request{Describe: true})
	select {
	case reply := <-question.replies:
		return cmp.Or(reply.Inventory, &wire.Inventory{}), nil
	case <-c.ended:
		return nil, c.err
	case <-time.After(patience):
		return nil, fmt.Errorf("its checks took over %s", patience)
	}
}

// adopt matches what a pod has with what the API server said of its node. Only the pod knows which cards a limit got.
func (r *run) adopt(s *site, inventory *wire.Inventory) {
	s.cpus = inventory.CPUs
	for _, f := range inventory.Findings {
		s.checkError = cmp.Or(s.checkError, f.Code)
		f.Message = "fabricwire check: " + f.Message
		r.notes.add(f, s.Name)
	}
	published := slices.ContainsFunc(s.Cards, func(c report.Card) bool { return c.Rail != report.NoRail })
	rails := map[device.Type]int{}
	for _, found := range inventory.Cards {
		rails[found.Type]++
	}
	for _, found := range inventory.Cards {
		position := slices.IndexFunc(s.Cards, func(c report.Card) bool { return c.Name == found.Name })
		if position < 0 {
			// Beside a slice, a card that is neither in it nor in the pod is one that fabricwire leaves to the host.
			if !found.Granted && published {
				continue
			}
			position, s.Cards = len(s.Cards), append(s.Cards, report.Card{Name: found.Name, Rail: report.NoRail})
		}
		card := &s.Cards[position]
		if card.Rail == report.NoRail {
			card.IBName, card.Pool, card.Rail = found.IBName, string(api.ClassOf(found.Type)), found.Index
		}
		switch {
		case card.Verdict != "":
		case !found.Granted && !s.byLimit: // its claim named the card, which is reported as absent below
		case !found.Granted:
			card.Outcome = untested(report.CauseHeld, "held by a pod's limit, or not on offer")
		case tool.Steps(found.Type) == nil:
			card.Outcome = untestable(found.Type)
		case len(found.Lacks) > 0:
			card.Outcome = untested(report.CauseImage, "the image lacks "+strings.Join(found.Lacks, ", "))
			r.notes.add(finding.New(finding.Error, "tool-missing", "%s has no %s on its PATH", r.Image, strings.Join(found.Lacks, ", ")).
				WithFix("Add Debian's libfabric-bin for EFA, or perftest and ibverbs-utils, or build the target verify of fabricwire's Dockerfile."), s.Name)
		default:
			s.tested = append(s.tested, testedCard{position, unique.Make(cardMake{found.Type, found.DeviceID, found.LinkGbps, rails[found.Type]})})
		}
	}

	var absent []string
	for i := range s.Cards {
		if card := &s.Cards[i]; card.Verdict == "" && !slices.ContainsFunc(s.tested, func(t testedCard) bool { return t.position == i }) {
			card.Outcome, absent = untested(report.CausePod, "the test pod does not see it"), append(absent, card.Name)
		}
	}
	if len(absent) > 0 || !slices.ContainsFunc(inventory.Cards, func(c wire.Card) bool { return c.Granted }) {
		r.notePod(s, report.CausePod, "the test pod did not get "+cmp.Or(text.Some(absent, 3), "any card"))
	}
}
