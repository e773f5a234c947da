package health

const (
	// missedKeepAlives is how many of them a card must be behind before it is asked.
	missedKeepAlives = 2
	// commandPatience is the number of beats for which a silent card may leave that command unanswered.
	commandPatience = 2
)

// pulse follows one card's keep-alives from beat to beat.
//
// Nothing says how often a real card sends them, or that it always does. So silence
// withholds no card. It only gets the card asked, and the verdict is on that command.
type pulse struct {
	count uint64
	// pace and earlierPace are the keep-alives per beat at the last two advances. The last can be cut short by the hang.
	pace, earlierPace float64
	// quiet counts the beats since the counter last changed.
	quiet int

	// asking is true while a command is on its way, and waited counts the quiet beats since it was sent.
	asking bool
	waited int
	// overdue is true once the command has had its time. Beats do not show that: they are so cheap that
	// a starved process keeps them up while the command has yet to reach the card.
	overdue bool
}

// observe takes a beat's reading, and reports whether the card must be asked now.
func (p *pulse) observe(count uint64) (ask bool) {
	if count < p.count {
		// The driver was bound again.
		*p = pulse{asking: p.asking, overdue: p.overdue}
	}
	p.quiet++
	switch {
	case count > p.count:
		// The first reading gives too fast a pace, which costs a command. In return,
		// a card that hung before the process started is found too.
		p.pace, p.earlierPace = float64(count-p.count)/float64(p.quiet), p.pace
		p.count, p.quiet, p.waited = count, 0, 0
	case p.asking:
		p.waited++
	case float64(p.quiet)*max(p.pace, p.earlierPace) >= missedKeepAlives:
		// The card is asked once for each silence.
		p.pace, p.earlierPace, p.asking, p.overdue = 0, 0, true, false
		return true
	}
	return false
}

// asked takes the command's end. One that fails has had its time, and the beats that it waited for stand.
func (p *pulse) asked(answered bool) {
	p.asking, p.overdue = false, !answered
	if answered {
		p.waited = 0
	}
}

func (p *pulse) stopped() bool { return p.overdue && p.waited >= commandPatience }
