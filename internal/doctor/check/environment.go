package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/settings"
)

var settingCodes = map[settings.Kind]string{settings.Disables: "transport-disabled", settings.Misnames: "card-not-here", settings.Breaks: "harmful-env"}

// job describes the container to the table of settings.
func (c *container) job() settings.Job {
	job := settings.Job{EFA: c.efa, Verbs: c.other, Settings: map[string]settings.Setting{}, Container: &settings.Container{}}
	job.Collectives = c.stack.nccl != nil || c.onNeuron()
	job.Libfabric = c.stack.libfabricTexts()
	job.Container.CopiesOnFork = c.copiesOnFork()
	for _, name := range settings.Names() {
		if value, set := c.lookupSetting(name); set {
			job.Settings[name] = settings.Setting{Name: name, Value: value}
		}
	}
	job.Container.Interfaces, _ = hostfs.List(c.fsys, "sys/class/net")
	for _, d := range c.devices {
		card := settings.Card{Name: d.IBName, EFA: d.Type == device.EFA}
		card.NoRDMARead = slices.ContainsFunc(c.nodes, func(n Node) bool { return n.IBName == d.IBName && n.answer.NoRDMARead })
		for _, port := range d.Ports {
			if port.Active() {
				card.Ports = append(card.Ports, settings.Port{Number: port.Number, RoCE: d.Type == device.RoCE, GIDs: c.gidIndexes(d, port)})
			}
		}
		job.Container.Cards = append(job.Container.Cards, card)
	}
	return job
}

// environment finds variables that keep libraries off the container's devices.
func (c *container) environment(job settings.Job) (findings []finding.Finding) {
	for _, name := range settings.Names() {
		s, set := job.Settings[name]
		if !set {
			continue
		}
		if harm, harmful := settings.Judge(s, job); harmful {
			where := ""
			if _, inEnvironment := c.process.LookupEnv(name); !inEnvironment {
				where = " in nccl.conf"
			}
			findings = append(findings, finding.New(harm.Severity, settingCodes[harm.Kind], "%s is set%s, %s", s, where, harm.Effect).WithFix(sentence(harm.Fix)))
		}
	}
	return findings
}

func sentence(words string) string { return strings.ToUpper(words[:1]) + words[1:] + "." }

func (c *container) getenv(name string) string {
	value, _ := c.process.LookupEnv(name)
	return value
}

// lookupSetting also looks in NCCL's files, which the environment overrides.
func (c *container) lookupSetting(name string) (value string, set bool) {
	if value, set = c.process.LookupEnv(name); !set {
		value, set = c.ncclConf[name]
	}
	return value, set
}

// copiesOnFork reports whether the kernel is 5.13 or later. An unknown one is taken to be.
func (c *container) copiesOnFork() bool {
	var major, minor int
	_, err := fmt.Sscanf(hostfs.Optional(c.fsys, "proc/sys/kernel/osrelease"), "%d.%d", &major, &minor)
	return err != nil || major > 5 || major == 5 && minor >= 13
}
