// Package doctor turns a node's hardware, host and runtime into findings. Each
// check is a plain function of a snapshot and the host's files, so a live node, a
// simulated one and a capture are judged alike.
package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/instancetype"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// Expectation is what a node should have. The zero value expects nothing.
type Expectation struct {
	// Devices is the least number of healthy devices.
	Devices int
	// InstanceType, from [instancetype.Of], only adds advice.
	InstanceType string
}

// Hardware judges the network devices. Causes come before their effects.
func Hardware(s device.Snapshot, want Expectation) []finding.Finding {
	s = s.Fabric()
	healthy := 0
	for _, d := range s.Devices {
		if d.Up() {
			healthy++
		}
	}
	findings := slices.Concat(faultyDevices(s), missingModules(s), portsDown(s, want.Devices > 0 && healthy >= want.Devices))
	if healthy < want.Devices {
		fix := "Attach the missing interfaces in the launch template or node class and replace the node, or expect fewer."
		if len(findings) > 0 {
			fix = "Repair the devices that the other findings name, or replace the node."
		} else if len(s.Excluded) > 0 {
			fix = "Excluded cards do not count; `fabricwire list` shows them. Include more, or expect fewer."
		}
		findings = append(findings, finding.New(finding.Error, "too-few-devices",
			"%d of %d expected devices are usable", healthy, want.Devices).WithFix(fix))
	}
	if len(s.Devices) == 0 && len(findings) == 0 {
		fix := "If it should have one, attach it (on EC2, an interface of type efa or efa-only, at launch) or load its driver."
		if len(s.Excluded) > 0 {
			fix = "All of its cards are excluded; `fabricwire list` shows why."
		}
		findings = append(findings, finding.New(finding.Info, "no-devices", "this machine has no RDMA device to hand out").WithFix(fix))
	}
	usable, unusable := countEFAs(s)
	if most, known := instancetype.MaxEFA(want.InstanceType); known && usable+unusable < most {
		findings = append(findings, finding.New(finding.Info, "below-type-maximum",
			"%d of %d EFAs that a %s can have are attached", usable+unusable, most, want.InstanceType).
			WithFix("For the type's full bandwidth, give each network card an EFA in the launch template."))
	}
	for _, d := range s.Devices {
		if d.Warning != "" {
			findings = append(findings, finding.NotChecked(d.IBName, "%s", d.Warning).WithFix("Run doctor as root, or in the driver's pod."))
		}
	}
	return findings
}

func countEFAs(s device.Snapshot) (usable, unusable int) {
	for _, d := range s.Devices {
		if d.Type == device.EFA {
			usable++
		}
	}
	for _, d := range s.Skipped {
		if d.Type == device.EFA {
			unusable++
		}
	}
	return usable, unusable
}

// faultyDevices gives one finding for all devices that share a fault, since a
// missing module takes out 32 at once.
func faultyDevices(s device.Snapshot) []finding.Finding {
	type fault struct {
		code   device.SkipCode
		efa    bool
		reason string
	}
	var order []fault
	names, addresses := map[fault][]string{}, map[fault]string{}
	for _, d := range s.Skipped {
		if !d.Faulty() {
			continue
		}
		key := fault{d.Code, d.Type == device.EFA, d.Reason}
		if names[key] == nil {
			order = append(order, key)
		}
		names[key] = append(names[key], describe(d.Address, d.IBName))
		addresses[key] = d.Address
	}
	var findings []finding.Finding
	for _, key := range order {
		noun, list := "device", strings.Join(names[key], ", ")
		if key.efa {
			noun = "EFA"
		}
		message := fmt.Sprintf("%s %s is unusable: %s", noun, list, key.reason)
		address := addresses[key]
		if n := len(names[key]); n > 1 {
			message = fmt.Sprintf("%s are unusable, each because %s (%s)", text.Count(n, noun), key.reason, list)
			address = ""
		}
		fix := AtAddress(deviceFix(key.code, key.efa, key.reason), address)
		findings = append(findings, finding.Finding{Code: string(key.code), Severity: finding.Error, Message: message, Fix: fix})
	}
	return findings
}

func describe(address, ibName string) string {
	if address != "" && ibName != "" {
		return address + " (" + ibName + ")"
	}
	return cmp.Or(address, ibName)
}

// missingModules gives one finding for all the Ethernet cards that lack the same verbs module.
func missingModules(s device.Snapshot) []finding.Finding {
	addresses := map[string][]string{}
	for _, d := range s.Skipped {
		if d.Code == device.NoVerbsModule {
			addresses[d.VerbsModule()] = append(addresses[d.VerbsModule()], d.Address)
		}
	}
	var findings []finding.Finding
	for _, module := range slices.Sorted(maps.Keys(addresses)) {
		kind := "Ethernet card"
		if strings.HasPrefix(module, "mlx") {
			kind = "ConnectX Ethernet card"
		}
		findings = append(findings, finding.New(finding.Warning, string(device.NoVerbsModule),
			"%s is not loaded, so there is no verbs device for %s (%s)", module, text.Count(len(addresses[module]), kind), text.Some(addresses[module], 8)).
			WithFix(fmt.Sprintf("Run `modprobe %s` as root on the node. If the host does not want RDMA there, exclude the cards.", module)))
	}
	return findings
}
