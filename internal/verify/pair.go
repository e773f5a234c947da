package verify

import (
	"cmp"
	"errors"
	"time"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/verify/plan"
	"github.com/fabricwire/fabricwire/internal/verify/tool"
	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

// try takes a pair through its steps, with A as the server. It fails only with an unreachableError.
func (x *exerciser) try(pair plan.Pair, a, b *session) (plan.Result, error) {
	result := plan.Result{Pair: pair}
	var pace float64
	for i, step := range tool.Steps(x.members[pair.A].kind()) {
		server, client := &side{exchange: a.open(), card: x.members[pair.A]}, &side{exchange: b.open(), card: x.members[pair.B]}
		failure, err := x.step(step.Paced(pace), server, client)
		if err != nil {
			return result, err
		}
		if failure != "" {
			return plan.Result{Pair: pair, Failure: failure, Starved: result.Starved || heldUp(server.done, client.done)}, nil
		}
		result.Starved = result.Starved || server.done.Starved || client.done.Starved
		// Only the client's clock starts after the handshake, which takes the long way through the API server.
		figures := client.done.Figures
		if i == 0 {
			pace = figures.Micros
			continue
		}
		result.Gbps, result.Micros = cmp.Or(figures.Gbps, result.Gbps), cmp.Or(figures.Micros, result.Micros)
	}
	return result, nil
}

// heldUp reports whether a lack of processor time may be why a step has failed.
func heldUp(a, b *wire.Done) bool {
	if corrupt := tool.ErrCorrupt.Error(); a.Failure == corrupt || b.Failure == corrupt {
		return false
	}
	if a.Took < b.Took {
		a, b = b, a
	}
	// A node sees no pause that began before its run did, or that stopped its clock too. But its run is then much the shorter.
	absent := wire.Stalled(a.Took-b.Took, a.Took) && b.Failure != ""
	// Not every hypervisor reports steal time. Both ends must still have had data, since one that is never heard gets it again and again.
	return a.Starved || b.Starved || absent || a.Receiving && b.Receiving
}

// side is one end of a step.
type side struct {
	exchange
	card member
	done *wire.Done
}

// step relays the two programs' connection until both have ended, and returns the first failure.
func (x *exerciser) step(run tool.Run, server, client *side) (failure string, err error) {
	for _, s := range []*side{server, client} {
		defer s.forget()
		s.send(wire.Request{Start: &wire.Start{Run: run, Card: s.card.card().Name, Serves: s == server, Timeout: x.PairTimeout}})
	}
	handle := func(from, to *side, reply wire.Reply) {
		switch from.done = reply.Done; {
		case from.done == nil:
			to.send(wire.Request{Relayed: reply.Relayed})
		case from.done.Failure != "":
			failure = cmp.Or(failure, from.done.Failure)
			to.send(wire.Request{Stop: true})
		case from.done.Uncounted:
			x.notes.add(finding.New(finding.Warning, "traffic-uncounted", "%s has no counter that would confirm its traffic", from.card.card().IBName).
				WithFix("None is needed: the programs for this kind of card have no other way to send."), from.site.Name)
		}
	}
	// The agents keep the time. One that does not even report that is lost.
	overdue := time.After(x.PairTimeout + answerTimeout)
	for server.done == nil || client.done == nil {
		select {
		case reply := <-server.awaited():
			handle(server, client, reply)
		case reply := <-client.awaited():
			handle(client, server, reply)
		case <-server.ended:
			return "", unreachableError{server.site, server.err}
		case <-client.ended:
			return "", unreachableError{client.site, client.err}
		case <-overdue:
			silent := server
			if server.done != nil {
				silent = client
			}
			silent.end(errors.New("it has stopped answering"))
		}
	}
	return failure, nil
}

// awaited is nil once the side has ended.
func (s *side) awaited() <-chan wire.Reply {
	if s.done != nil {
		return nil
	}
	return s.replies
}
