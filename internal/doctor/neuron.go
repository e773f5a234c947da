package doctor

import (
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const neuronNodeFix = "Make the node again on the host with `mknod -m 666 /dev/neuronN c MAJOR MINOR`, " +
	"taking the numbers from /sys/class/neuron_device/neuronN/dev, or reboot."

var neuronFixes = map[device.SkipCode]string{
	device.DriverNotBound: "Run `modprobe neuron` on the node. If the module is missing, install aws-neuronx-dkms; `dmesg | grep neuron` shows a failed probe.",
	device.NodeMissing:    neuronNodeFix,
	device.NodeMismatch:   neuronNodeFix,
	device.Unreadable:     "Look for the device's errors in `dmesg`; load the neuron module again, or replace the node.",
}

// neuronFaults gives one finding for all Neuron devices that share a code. They
// are errors only if the driver serves them: they break no network.
func neuronFaults(s device.Snapshot, served bool) (findings []finding.Finding) {
	severity := finding.Warning
	if served {
		severity = finding.Error
	}
	var firsts []device.Skipped
	names := map[device.SkipCode][]string{}
	for _, d := range s.Skipped {
		if d.Type != device.Neuron {
			continue
		}
		if names[d.Code] == nil {
			firsts = append(firsts, d)
		}
		names[d.Code] = append(names[d.Code], d.Name)
	}
	for _, d := range firsts {
		f := finding.New(severity, string(d.Code), "Neuron device %s is unusable: %s", d.Name, d.Reason).WithFix(neuronFixes[d.Code])
		if others := names[d.Code][1:]; len(others) > 0 {
			f.Message += " (likewise " + strings.Join(others, ", ") + ")"
		}
		findings = append(findings, f)
	}
	return findings
}
