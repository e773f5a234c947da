package device

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

const (
	// portInterval leaves a second to publish a port that has gone down within three.
	//
	// Ports are polled since the kernel's events cost too much: those of verbs need the card open, which holds up the
	// unbinding of its driver, and those of network interfaces reach only the host's network namespace.
	portInterval = 2 * time.Second
	// speedRounds is the number of polls from one reading of the rates and PCIe links to the next.
	speedRounds = 15
)

// polledFile is a sysfs attribute that is kept open.
type polledFile struct {
	name  string
	gauge hostfs.Gauge
	// every is the number of polls from one reading to the next.
	every int
	// same reports whether a reading is what the last scan found.
	same func(text string) bool
}

// linkFiles returns the files that tell of a change to the card's links. An EFA's are constant.
func linkFiles(d *Device) (files []polledFile) {
	if d.Type == EFA {
		return nil
	}
	for _, port := range d.Ports {
		dir := fmt.Sprintf("%s/ports/%d/", d.SysPath[1:], port.Number)
		files = append(files,
			polledFile{name: dir + "state", every: 1, same: func(text string) bool { return strings.HasSuffix(text, ": "+port.State) }},
			polledFile{name: dir + "rate", every: speedRounds, same: func(text string) bool { return parseRate(text) == port.RateGbps }},
		)
	}
	if d.Function == PhysicalFunction {
		for _, name := range []string{"current_link_speed", "current_link_width"} {
			files = append(files, polledFile{name: d.SysPath[1:] + "/device/" + name, every: speedRounds, same: sameAsFirst()})
		}
	}
	return files
}

// sameAsFirst is for a value that a snapshot does not hold.
func sameAsFirst() func(string) bool {
	var first *string
	return func(text string) bool {
		if first == nil {
			first = &text
		}
		return text == *first
	}
}

// pollLinks asks for a scan when a link of devices changes, until stop is called.
func (h *Host) pollLinks(ctx context.Context, devices []Device) (stop func()) {
	var files []polledFile
	for i := range devices {
		files = append(files, linkFiles(&devices[i])...)
	}
	if files == nil || h.dir == "" {
		return func() {}
	}
	// The states come first, since they are the more urgent.
	slices.SortStableFunc(files, func(a, b polledFile) int { return a.every - b.every })
	ctx, stop = context.WithCancel(ctx)
	go h.pollFiles(ctx, files)
	return stop
}

func (h *Host) pollFiles(ctx context.Context, files []polledFile) {
	// A card that does not answer holds up the rest. After the scan that this asks for, a new poll passes it over.
	const patience = portInterval + portInterval/2
	stuck, ticker := time.AfterFunc(patience, h.askForScan), time.NewTicker(portInterval)
	defer func() {
		stuck.Stop()
		ticker.Stop()
		for i := range files {
			files[i].gauge.Close()
		}
	}()
	for round := 0; ctx.Err() == nil; round++ {
		for i := range files {
			if round%files[i].every == 0 {
				h.polls.Do(files[i].name, func() struct{} {
					// The first round follows a scan, and asks for none: a file that keeps failing would leave no pause between scans.
					if !h.readsSame(&files[i]) && round > 0 {
						h.askForScan()
					}
					return struct{}{}
				})
			}
		}
		stuck.Reset(patience)
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

func (h *Host) readsSame(file *polledFile) bool {
	text, ok := file.gauge.Text()
	if !ok {
		file.gauge.Open(h.fsys, file.name)
		text, _ = file.gauge.Text()
	}
	return file.same(text)
}
