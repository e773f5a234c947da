package check

import (
	"fmt"
	"maps"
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
			if from, inFile := c.ncclConf[name]; inFile {
				where = " in " + from.file
			}
			findings = append(findings, finding.New(harm.Severity, settingCodes[harm.Kind], "%s is set%s, %s", s, where, harm.Effect).
				WithFix(c.ncclConf[name].fix(sentence(harm.Fix))))
		}
	}
	return findings
}

// mcaFiles finds parameters in Open MPI's files that keep it off the cards, as those of Debian's package do.
// They only warn, because mpirun's flags override them, and the job may not use that MPI at all.
func (c *container) mcaFiles(job settings.Job) (findings []finding.Finding) {
	if job.Collectives {
		return nil
	}
	params := c.inEffect(readMCAParams(c.fsys, c.getenv))
	job.Settings = maps.Clone(job.Settings)
	for name, param := range params {
		job.Settings[name] = settings.Setting{Name: name, Value: param.value}
	}
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if harm, harmful := settings.Judge(job.Settings[name], job); harmful {
			param := strings.TrimPrefix(job.Settings[name].String(), settings.MCAPrefix)
			findings = append(findings, finding.New(finding.Warning, settingCodes[harm.Kind], "%s is set in %s, %s", param, params[name].file, harm.Effect).
				WithFix(params[name].fix("Remove the line, or override it with mpirun's --mca.")))
		}
	}
	return findings
}

// inEffect leaves out the settings that the environment overrides.
func (c *container) inEffect(inFiles map[string]fileSetting) map[string]fileSetting {
	maps.DeleteFunc(inFiles, func(name string, _ fileSetting) bool {
		_, set := c.process.LookupEnv(name)
		return set
	})
	return inFiles
}

func sentence(words string) string { return strings.ToUpper(words[:1]) + words[1:] + "." }

func (c *container) getenv(name string) string {
	value, _ := c.process.LookupEnv(name)
	return value
}

// lookupSetting also looks in NCCL's files.
func (c *container) lookupSetting(name string) (value string, set bool) {
	if from, inFile := c.ncclConf[name]; inFile {
		return from.value, true
	}
	return c.process.LookupEnv(name)
}

// copiesOnFork reports whether the kernel is 5.13 or later. An unknown one is taken to be.
func (c *container) copiesOnFork() bool {
	var major, minor int
	_, err := fmt.Sscanf(hostfs.Optional(c.fsys, "proc/sys/kernel/osrelease"), "%d.%d", &major, &minor)
	return err != nil || major > 5 || major == 5 && minor >= 13
}
