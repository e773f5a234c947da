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
	return readCounter(&c.lost, host, d, LostCommands)
}

func (c *counters) keepAlives(host *device.Host, d *device.Device) (uint64, bool) {
	return readCounter(&c.alive, host, d, KeepAlives)
}

// readCounter opens only what [device.Host.Counters] has read, which knows where that is safe.
func readCounter(gauge *hostfs.Gauge, host *device.Host, d *device.Device, name string) (uint64, bool) {
	if value, ok := gauge.Read(); ok {
		return value, true
	}
	for _, counter := range host.Counters(*d, func(candidate string) bool { return candidate == name }) {
		// Older kernels list these with the port too, where each read is a command.
		if counter.Port == 0 {
			gauge.Open(host.FS(), d.SysPath[1:]+"/hw_counters/"+name)
			return counter.Value, true
		}
	}
	return 0, false
}

func answersCommand(host *device.Host, d *device.Device) bool {
	return len(host.Counters(*d, func(name string) bool { return name == fromFirmware })) > 0
}
