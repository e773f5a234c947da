package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/output/text"
	"github.com/fabricwire/fabricwire/internal/verify/tool"
	"github.com/fabricwire/fabricwire/internal/verify/wire"
)

const (
	// counterLag is how long a card may take to show traffic. Some update their counters once a second.
	counterLag  = 3 * time.Second
	outputLimit = 64 << 10
)

// end is this pod's end of one run of a program.
type end struct {
	wire.Start
	host     *Host
	tcpPort  int
	stop     context.CancelFunc
	incoming chan wire.Relayed
	send     func(wire.Relayed)

	starved, receiving atomic.Bool
}

func (e *end) run(ctx context.Context) wire.Done {
	stopWatch := watchNode(e.host.files)
	// A dead card can hold a read of its counters, or the exit of its program, for longer than the run may take.
	finished := make(chan wire.Done, 1)
	go func() {
		done, err := e.measure(ctx)
		if err != nil {
			done = wire.Done{Failure: err.Error()}
		}
		finished <- done
	}()
	var done wire.Done
	var node nodeTime
	select {
	case done = <-finished:
		node = stopWatch()
	case <-ctx.Done():
		node, done.Failure = stopWatch(), "stopped"
		select {
		case <-finished:
		case <-time.After(time.Second):
		}
	}
	if done.Failure != "" && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		done.Failure = fmt.Sprintf("no answer within %s", e.Timeout)
	}
	done.Starved, done.Took = e.starved.Load() || node.starved(done.Failure != ""), node.passed
	done.Receiving = done.Failure != "" && e.receiving.Load()
	return done
}

func (e *end) measure(ctx context.Context) (done wire.Done, err error) {
	card, granted := e.host.snapshot.Find(e.Card)
	if !granted {
		return done, fmt.Errorf("the pod has no card %s", e.Card)
	}
	go e.watchCard(ctx, card)
	if e.Bytes() == 0 {
		done.Figures, err = e.execute(ctx, card)
		return done, err
	}
	before, unread := e.host.counters(card)
	if done.Figures, err = e.execute(ctx, card); err != nil {
		return done, err
	}
	for waited := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		after, err := e.host.counters(card)
		switch proof := e.Proof(before, after); {
		case proof == tool.Carried:
			return done, nil
		case proof == tool.NoCounter && e.NeedsCounters():
			return done, fmt.Errorf("the counters of %s cannot be read: %w", card.IBName, cmp.Or(unread, err, errors.New("it has none")))
		case proof == tool.NoCounter:
			done.Uncounted = true
			return done, nil
		case time.Since(waited) > counterLag:
			return done, fmt.Errorf("%s passed, but the counters of %s show that the data went another way", e.Step.Program(), card.IBName)
		}
	}
}

// watchCard finds out whether data still arrives late in a run. The partner may stop it just before its own time is up.
func (e *end) watchCard(ctx context.Context, card device.Device) {
	var readings [2]tool.Counters
	for i, due := range []<-chan time.Time{time.After(e.Timeout / 2), time.After(e.Timeout * 9 / 10)} {
		select {
		case <-ctx.Done():
			return
		case <-due:
			readings[i], _ = e.host.counters(card) // those that cannot be read show nothing
		}
	}
	e.receiving.Store(tool.Received(readings[0], readings[1]))
}

func (e *end) execute(ctx context.Context, card device.Device) (tool.Figures, error) {
	name := e.Step.Program()
	program, err := findProgram(name)
	if err != nil {
		return tool.Figures{}, err
	}
	relay, err := newRelay(e.Serves, e.tcpPort)
	if err != nil {
		return tool.Figures{}, err
	}
	port := activePort(card).Number
	args, env := e.Command(tool.End{IBName: card.IBName, Port: port, GID: chooseGID(e.host.files, card, port), TCPPort: e.tcpPort, Serves: e.Serves})
	var output clipped
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = append(os.Environ(), env...), &output, &output, time.Second

	exited, markExited := context.WithCancel(ctx)
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		relay.carry(exited, e.incoming, e.send)
	}()
	err = startNear(cmd, e.host.files, card)
	if err == nil {
		e.starved.Store(awaitExit(cmd.Process.Pid).starved())
		err = cmd.Wait()
	}
	markExited()
	<-relayed

	figures, unread := e.Read(output.String())
	if errors.Is(unread, tool.ErrCorrupt) {
		return figures, unread
	}
	if err != nil {
		unread = fmt.Errorf("%s: %w", name, err)
	}
	if last := output.lastLines(); unread != nil && last != "" {
		unread = fmt.Errorf("%w: %s", unread, last)
	}
	return figures, unread
}

// clipped keeps the end of a program's output, since an image may turn on a library's debug log.
type clipped struct{ kept []byte }

func (c *clipped) Write(p []byte) (int, error) {
	if c.kept = append(c.kept, p...); len(c.kept) > 2*outputLimit {
		c.kept = append(c.kept[:0], c.kept[len(c.kept)-outputLimit:]...)
	}
	return len(p), nil
}

func (c *clipped) String() string { return string(c.kept) }

func (c *clipped) lastLines() string {
	lines := strings.Split(strings.TrimSpace(c.String()), "\n")
	return text.Clip(strings.Join(lines[max(0, len(lines)-3):], "; "), 240)
}
