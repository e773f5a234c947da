package device

import (
	"time"

	"github.com/fabricwire/fabricwire/internal/host/slow"
)

const (
	// readTimeout is how long a card may take to answer before it counts as unreadable.
	readTimeout = 5 * time.Second
	// knownCardWait is how long a scan waits for a card that has answered before. After that the scan uses the
	// card's last answer, for up to readTimeout, so that one slow card does not hold up changes to the others.
	knownCardWait = 250 * time.Millisecond
	// forever is the timeout of a read that is part of another read, which has its own.
	forever = 100 * 365 * 24 * time.Hour
)

// answer is the result of describe: the completed device, or why it cannot be used.
type answer struct {
	Device
	failure *fault
}

// describeAll asks all cards at once, and completes the devices that have no fault yet.
func (h *Host) describeAll(devices []Device, faults []*fault) {
	reads := make([]*slow.Read[answer], len(devices))
	for i, d := range devices {
		if faults[i] != nil {
			continue
		}
		reads[i] = h.reads.Start(d.SysPath, func() answer {
			failure := h.describe(&d)
			return answer{d, failure}
		})
	}
	var earlier map[string]answer
	if last := h.answers.Load(); last != nil {
		earlier = *last
	}
	answers := make(map[string]answer, len(devices))
	for i, read := range reads {
		if read == nil {
			continue
		}
		d := devices[i]
		a, ok := read.Within(knownCardWait)
		if !ok {
			if a, ok = earlier[d.SysPath]; !ok || a.Name != d.Name || read.Overdue(readTimeout) {
				a, ok = read.Await(readTimeout)
			}
			h.followUp(d.SysPath, read)
		}
		if !ok {
			faults[i] = faultf(Unreadable, "its sysfs files did not answer within %s", readTimeout)
			continue
		}
		answers[d.SysPath], devices[i], faults[i] = a, a.Device, a.failure
	}
	h.answers.Store(&answers)
}

// followUp asks for a scan when a late read times out, and when it returns.
func (h *Host) followUp(key string, read *slow.Read[answer]) {
	if _, followed := h.late.LoadOrStore(key, true); followed {
		return
	}
	go func() {
		if _, ok := read.Await(readTimeout); !ok {
			h.askForScan()
			<-read.Done()
		}
		h.late.Delete(key)
		h.askForScan()
	}()
}
