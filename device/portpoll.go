package device

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// portInterval leaves a second to publish a port that has gone down within three.
//
// Ports are polled since the kernel's events cost too much: those of verbs need the card open, which holds up the
// unbinding of its driver, and those of network interfaces reach only the host's network namespace.
const portInterval = 2 * time.Second

// polledPort is a port's state file, which is kept open, and what the last scan read there.
type polledPort struct {
	file, state string
	gauge       hostfs.Gauge
}

// pollPorts asks for a scan when a port of devices changes its state, until stop is called. It starts nothing for
// EFAs, whose state is constant.
func (h *Host) pollPorts(ctx context.Context, devices []Device) (stop func()) {
	var ports []polledPort
	for _, d := range devices {
		for _, port := range d.Ports {
			if d.Type != EFA && h.dir != "" {
				ports = append(ports, polledPort{file: fmt.Sprintf("%s/ports/%d/state", d.SysPath[1:], port.Number), state: port.State})
			}
		}
	}
	if ports == nil {
		return func() {}
	}
	ctx, stop = context.WithCancel(ctx)
	go func() {
		// A card that does not answer holds up the rest. A scan then finds it unreadable, and the next poll leaves it out.
		stuck, ticker := time.AfterFunc(2*portInterval, h.askForScan), time.NewTicker(portInterval)
		defer func() {
			stuck.Stop()
			ticker.Stop()
			for i := range ports {
				ports[i].gauge.Close()
			}
		}()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			for i := range ports {
				h.polls.Do(ports[i].file, func() struct{} {
					if h.changed(&ports[i]) {
						h.askForScan()
					}
					return struct{}{}
				})
			}
			stuck.Reset(portInterval + portInterval/2)
		}
	}()
	return stop
}

func (h *Host) changed(port *polledPort) bool {
	line, ok := port.gauge.Text()
	if !ok {
		port.gauge.Open(h.fsys, port.file)
		line, _ = port.gauge.Text()
	}
	_, state, _ := strings.Cut(line, ": ")
	return state != port.state
}
