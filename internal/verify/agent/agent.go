// Package agent is the side of verify that runs in each pod, in the user's image. It listens on no port. It takes
// requests on standard input, from whoever has the run's key, and starts only the programs of package tool.
package agent

import (
	"context"
	"io"
	"sync"

	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

// The programs' TCP ports lie below those that the kernel picks by itself.
const firstPort, ports = 20000, 10000

type agent struct {
	*Host
	replies *wire.Writer[wire.Reply]
	started int
	// inventory is taken once, so that a run which asks again gets the answer that it gave up on.
	inventory func() *wire.Inventory

	mu      sync.Mutex
	running map[uint64]*end
}

// Serve answers the requests whose key has this digest, until in or ctx ends.
func Serve(ctx context.Context, host *Host, digest string, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	a := &agent{Host: host, replies: wire.NewWriter[wire.Reply](out), inventory: sync.OnceValue(host.Inventory), running: map[uint64]*end{}}
	ended := make(chan error, 1)
	go func() {
		ended <- wire.Read(in, func(request wire.Request) {
			if wire.Digest(request.Key) == digest {
				a.handle(ctx, request)
			}
		})
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return nil
	}
}

// reply has nobody to tell of an error. The run's wait for the message is bounded.
func (a *agent) reply(reply wire.Reply) { _ = a.replies.Write(reply) }

func (a *agent) handle(ctx context.Context, request wire.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	running := a.running[request.ID]
	switch {
	case request.Hello:
		for _, e := range a.running {
			e.stop()
		}
		a.reply(wire.Reply{ID: request.ID, Version: wire.Version})
	case request.Describe:
		go func() { a.reply(wire.Reply{ID: request.ID, Inventory: a.inventory()}) }()
	case request.Start != nil && running == nil:
		a.start(ctx, request.ID, *request.Start)
	case running == nil:
	case request.Stop:
		running.stop()
	default:
		select {
		case running.incoming <- request.Relayed:
		default:
			running.stop() // these programs take turns, and never send that much unanswered
		}
	}
}

func (a *agent) start(ctx context.Context, id uint64, start wire.Start) {
	ctx, stop := context.WithTimeout(ctx, start.Timeout)
	a.started++
	e := &end{
		Start: start, host: a.Host, tcpPort: firstPort + a.started%ports, stop: stop,
		incoming: make(chan wire.Relayed, 256),
		send:     func(r wire.Relayed) { a.reply(wire.Reply{ID: id, Relayed: r}) },
	}
	a.running[id] = e
	go func() {
		defer stop()
		done := e.run(ctx)
		a.mu.Lock()
		delete(a.running, id)
		a.mu.Unlock()
		a.reply(wire.Reply{ID: id, Done: &done})
	}()
}
