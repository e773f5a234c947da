package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/node/health"
)

// anyAddress stands in a fix for the PCI address of each card that the finding names.
const anyAddress = "PCI_ADDRESS"

// UnresponsiveFix is the cure for [health.Unresponsive]. Binding the driver resets the card.
const UnresponsiveFix = "Delete the pods that hold the card, since unbinding waits until no process has it open. Then run " +
	"`echo " + anyAddress + " > /sys/bus/pci/drivers/efa/unbind; echo " + anyAddress + " > /sys/bus/pci/drivers/efa/bind` " +
	"as root on the node. If the card stays dead, reboot or replace the node."

// AtAddress makes a fix one for the card at that PCI address, or for several if the address is empty.
func AtAddress(fix, address string) string {
	if address == "" && strings.Contains(fix, anyAddress) {
		return fix + " Put each card's address in place of " + anyAddress + "."
	}
	return strings.ReplaceAll(fix, anyAddress, address)
}

var uverbsName = regexp.MustCompile(`uverbs[0-9]+`)

// deviceFix is the advice for a skipped device. reason is the one that discovery gave.
func deviceFix(code device.SkipCode, efa bool, reason string) string {
	switch {
	case code == health.Unresponsive, code == device.Unreadable && efa:
		return UnresponsiveFix
	case code == device.DriverNotBound && efa:
		// modprobe binds nothing if the module is loaded already.
		return "Run `modprobe efa; echo " + anyAddress + " > /sys/bus/pci/drivers_probe` as root on the node. " +
			"If the module is missing or too old for this card, install AWS's EFA driver; `dmesg | grep efa` shows a failed probe."
	case code == device.DriverNotBound:
		return "Load the card's driver on the node (`modprobe mlx5_ib` for ConnectX); `dmesg` shows a failed probe."
	case code == device.UverbsMissing && efa:
		// The efa module depends on ib_uverbs, so loading that is never the cure.
		return "If its driver is being unbound, that waits until no process has the card open: delete the pods that hold it. " +
			"As root on the node, `ls -l /proc/[0-9]*/fd/* | grep uverbs` finds such processes. " +
			"Otherwise `dmesg | grep efa` shows why the card did not register."
	case code == device.UverbsMissing:
		return "Load ib_uverbs and the card's verbs module on the node (`modprobe -a ib_uverbs mlx5_ib` for ConnectX)."
	case code == device.NodeMissing, code == device.NodeMismatch:
		return fmt.Sprintf("Run `mkdir -p /dev/infiniband; rm -f /dev/infiniband/%s; mknod -m 666 /dev/infiniband/%[1]s c "+
			"$(tr : ' ' < /sys/class/infiniband_verbs/%[1]s/dev)` as root on the node, or reboot.", cmp.Or(uverbsName.FindString(reason), "uverbsN"))
	}
	return "Look for the card's errors in `dmesg`; rebind its driver, or replace the node."
}
