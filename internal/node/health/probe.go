package health

import (
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/slow"
)

const (
	// BeatInterval is how often [Probe.Beat] is to be called.
	BeatInterval = 3 * time.Second
	// answerWait is as long as discovery waits for a card. Time in which the process could not run counts against none.
	answerWait = 5 * time.Second
	// checkWait is the longest that a hung read can hold up a pod.
	checkWait = 250 * time.Millisecond
)

// Fault is what a [Probe] finds wrong with a card. It is zero for a sound one.
type Fault struct{ Code, Reason string }

// dead is false for a card that is only slow.
func (f Fault) dead() bool { return f.Code != "" && f.Code != LinkDegraded }

var (
	lostCommand = Fault{Unresponsive, "it left a command unanswered, so the kernel lets no program open it (" + LostCommands + " is above 0)"}
	hung        = Fault{Unresponsive, "its firmware sends no keep-alives and does not answer a command"}
	stalled     = Fault{string(device.Unreadable), "its counters did not answer within " + answerWait.String()}
)

// Probe looks for EFAs that have died, and for links with errors. Discovery reads no counters, so to it they look sound.
// It is safe for concurrent use.
type Probe struct {
	host     *device.Host
	changed  func()
	reads    slow.Reads[struct{}]
	commands slow.Reads[bool]
	ports    slow.Reads[bool]
	samples  slow.Reads[struct{}]
	beats    atomic.Uint64
	// sweeping is true while one goroutine goes from card to card.
	sweeping atomic.Bool

	mu    sync.Mutex
	cards map[string]*card
}

// card is what is known of one card.
type card struct {
	// counters belong to the card's one running read. The rest belongs to the probe's lock.
	counters counters

	lostCommand bool
	// unread is true from a call for a read until one returns. awaited is true while its time runs, and stalled after that.
	unread, awaited, stalled bool
	pulse                    pulse
	link                     linkTrend
}

func (c *card) fault() Fault {
	switch {
	case c.lostCommand:
		return lostCommand
	case c.stalled:
		return stalled
	case c.pulse.stopped():
		return hung
	case c.link.verdict != "":
		return Fault{LinkDegraded, c.link.verdict}
	}
	return Fault{}
}

// NewProbe returns a probe that calls changed, from any goroutine, whenever its [Probe.Faults] have changed.
func NewProbe(host *device.Host, changed func()) *Probe {
	return &Probe{host: host, changed: changed, cards: map[string]*card{}}
}

// Faults returns the cards that were dead or had link errors when they were last read, by name.
func (p *Probe) Faults() map[string]Fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	faults := map[string]Fault{}
	for name, c := range p.cards {
		if fault := c.fault(); fault.Code != "" {
			faults[name] = fault
		}
	}
	return faults
}

// Run reads the EFAs among devices side by side, and waits for them.
func (p *Probe) Run(devices []device.Device) {
	reads := map[*card]*slow.Read[struct{}]{}
	for d := range efas(devices) {
		c := p.card(d.Name)
		p.update(c, func() { c.unread, c.awaited = true, true })
		reads[c] = p.reads.Start(d.Name, p.reader(c, d, false))
	}
	for c, read := range reads {
		p.await(c, read)
	}
}

// await finds a card stalled if its read is overdue.
func (p *Probe) await(c *card, read *slow.Read[struct{}]) {
	_, answered := read.Await(answerWait)
	p.update(c, func() { c.awaited, c.stalled = false, c.unread && !answered })
}

// Beat reads the EFAs among devices, and follows their keep-alives. Now and then it samples every card's link.
// It waits for no card.
func (p *Probe) Beat(devices []device.Device) {
	if p.beats.Add(1)%beatsPerSample == 1 {
		go p.sampleLinks(devices)
	}
	// A goroutine for each card would be much of an idle node's CPU time, so that is only for when one hangs.
	sweep := p.sweeping.CompareAndSwap(false, true)
	for d := range efas(devices) {
		c := p.card(d.Name)
		var late bool
		p.update(c, func() {
			late = c.unread && !c.awaited && !c.stalled
			c.unread, c.awaited = true, c.awaited || late
		})
		if late {
			go p.await(c, p.reads.Start(d.Name, p.reader(c, d, true)))
		} else if !sweep {
			p.reads.Start(d.Name, p.reader(c, d, true))
		}
	}
	if sweep {
		go func() {
			defer p.sweeping.Store(false)
			for d := range efas(devices) {
				p.reads.Do(d.Name, p.reader(p.card(d.Name), d, true))
			}
		}()
	}
}

func efas(devices []device.Device) iter.Seq[*device.Device] {
	return func(yield func(*device.Device) bool) {
		for i := range devices {
			if devices[i].Type == device.EFA && !yield(&devices[i]) {
				return
			}
		}
	}
}

// Check starts to read devices that are about to be handed out. verdict returns why one of them must not be.
// A card that is slow to answer is judged by its last answer.
func (p *Probe) Check(devices []device.Device) (verdict func() error) {
	if len(devices) == 0 {
		return func() error { return nil }
	}
	reads, ports := make([]*slow.Read[struct{}], len(devices)), make([]*slow.Read[bool], len(devices))
	for i, d := range devices {
		if d.Type == device.EFA {
			reads[i] = p.reads.Start(d.Name, p.reader(p.card(d.Name), &devices[i], false))
		} else {
			ports[i] = p.ports.Start(d.Name, func() bool { return p.host.Up(devices[i]) })
		}
	}
	return func() error {
		for i, d := range devices {
			up := d.Up()
			if reads[i] != nil {
				reads[i].Within(checkWait)
			} else if now, answered := ports[i].Within(checkWait); answered {
				up = now
			}
			if !up {
				return fmt.Errorf("device %s is not usable: no port is active", d.Name)
			}
		}
		faults := p.Faults()
		if i := slices.IndexFunc(devices, func(d device.Device) bool { return faults[d.Name].dead() }); i >= 0 {
			return fmt.Errorf("device %s is not usable: %s", devices[i].Name, faults[devices[i].Name].Reason)
		}
		return nil
	}
}

func (p *Probe) card(name string) *card {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cards[name] == nil {
		p.cards[name] = &card{}
	}
	return p.cards[name]
}

// update changes a card under the lock, and tells of a new verdict.
func (p *Probe) update(c *card, change func()) {
	p.mu.Lock()
	before := c.fault()
	change()
	differs := c.fault() != before
	p.mu.Unlock()
	if differs {
		p.changed()
	}
}

// reader returns a read of the card. It leaves the last verdict standing for a card that shows no counters.
func (p *Probe) reader(c *card, d *device.Device, beat bool) func() struct{} {
	return func() struct{} {
		lost, known := c.counters.lostCommands(p.host, d)
		var keepAlives uint64
		if beat {
			keepAlives, beat = c.counters.keepAlives(p.host, d)
		}
		p.update(c, func() {
			if c.unread, c.stalled = false, false; known {
				c.lostCommand = lost > 0
			}
			if beat && !c.lostCommand && c.pulse.observe(keepAlives) {
				go p.ask(c, d)
			}
		})
		return struct{}{}
	}
}

// ask sends the card a command, for which the kernel waits up to 30 s.
func (p *Probe) ask(c *card, d *device.Device) {
	command := p.commands.Start(d.Name, func() bool { return answersCommand(p.host, d) })
	answered, returned := command.Await(answerWait)
	if !returned {
		p.update(c, func() { c.pulse.overdue = true })
		<-command.Done()
		answered, _ = command.Within(0)
	}
	p.update(c, func() { c.pulse.asked(answered) })
}
