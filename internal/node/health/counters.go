package health

import (
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
)

// An EFA's port is always ACTIVE, so these counters are its only signs of trouble.
const (
	// LostCommands counts the commands that the card never answered. At the first, the kernel closes the card's
	// admin queue, without which no program can open the device. Only binding the driver again opens the
	// queue, and that also resets the counter.
	LostCommands = "no_completion_cmds"
	// KeepAlives counts the events by which the firmware says that it runs.
	KeepAlives = "keep_alive_rcvd"
	// fromFirmware is a counter that the kernel gets with a command. It keeps the two above itself.
	fromFirmware = "rx_pkts"
)

// counters are those of one EFA that are read often.
type counters struct{ lost, alive hostfs.Gauge }

func (c *counters) lostCommands(host *device.Host, d *device.Device) (uint64, bool) {
	return c.read(LostCommands, host, d)
}

func (c *counters) keepAlives(host *device.Host, d *device.Device) (uint64, bool) {
	return c.read(KeepAlives, host, d)
}

func (c *counters) gauge(name string) *hostfs.Gauge {
	switch name {
	case LostCommands:
		return &c.lost
	case KeepAlives:
		return &c.alive
	}
	return nil
}

func (c *counters) close() {
	c.lost.Close()
	c.alive.Close()
}

// read opens only what [device.Host.Counters] has read, which knows where that is safe. One search opens both counters.
func (c *counters) read(name string, host *device.Host, d *device.Device) (value uint64, ok bool) {
	if value, ok := c.gauge(name).Read(); ok {
		return value, true
	}
	for _, counter := range host.Counters(*d, func(candidate string) bool { return c.gauge(candidate) != nil }) {
		// Older kernels list these with the port too, where each read is a command.
		if counter.Port != 0 {
			continue
		}
		c.gauge(counter.Name).Open(host.FS(), d.SysPath[1:]+"/hw_counters/"+counter.Name)
		if counter.Name == name {
			value, ok = counter.Value, true
		}
	}
	return value, ok
}

func answersCommand(host *device.Host, d *device.Device) bool {
	return len(host.Counters(*d, func(name string) bool { return name == fromFirmware })) > 0
}
