package lint

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/host/instancetype"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/settings"
)

// harmfulEnv takes its severity and its fix from the table of settings.
var harmfulEnv = newRule("harmful-env", finding.Warning, "")

// A setting is a variable with the line that sets it.
type setting struct {
	settings.Setting
	line int
	// conditional is set if it may not take effect.
	conditional bool
}

func newSetting(name, value string, line int) setting {
	return setting{Setting: settings.Setting{Name: name, Value: value, Opaque: strings.ContainsAny(value, "$`")}, line: line}
}

// accelerator matches the name of a resource or a claim whose devices talk through NCCL or its like.
var accelerator = regexp.MustCompile(`gpu|neuron`)

// An environment is all that a container sets.
type environment struct {
	// settings are in the order in which they take effect.
	settings []setting
	launches bool
	// unread are the names of the ConfigMaps whose settings are not among them.
	unread []*source.Node
}

func (l *linter) environmentOf(pod *workload.Pod, c workload.Container) environment {
	inherited, unread := l.settingsFrom(pod, c)
	var own []setting
	for _, env := range c.Items("env") {
		s := newSetting(env.Text("name"), env.Text("value"), env.Line)
		s.Opaque = s.Opaque || env.Get("valueFrom") != nil
		own = append(own, s)
		delete(inherited, s.Name)
	}
	for _, env := range c.Fields("environment") { // as a Flux MiniCluster has them
		own = append(own, newSetting(env.Key, env.Value, env.Line))
	}
	command := commandOf(c)
	first := slices.SortedFunc(maps.Values(inherited), func(a, b setting) int { return strings.Compare(a.Name, b.Name) })
	return environment{settings: slices.Concat(first, own, command.settings), launches: command.launches, unread: unread}
}

func byName(all []setting) map[string]settings.Setting {
	named := map[string]settings.Setting{}
	for _, s := range all {
		named[s.Name] = s.Setting
	}
	return named
}

// rdmaReadOf returns nil unless all the pods are kept to instance types that agree.
func rdmaReadOf(pods []*workload.Pod) (all *bool) {
	for _, pod := range pods {
		types := pod.InstanceTypes()
		if types == nil {
			return nil
		}
		for _, name := range types {
			has, known := instancetype.HasRDMARead(name)
			if !known || all != nil && *all != has {
				return nil
			}
			all = &has
		}
	}
	return all
}

// usesCollectives reports whether NCCL or Neuron's library is likely to carry the pod's data.
func (l *linter) usesCollectives(pod *workload.Pod) bool {
	return slices.ContainsFunc(pod.Containers, func(c workload.Container) bool {
		limits := c.Get("resources", "limits")
		return limits != nil && slices.ContainsFunc(limits.Children, func(n *source.Node) bool { return accelerator.MatchString(n.Key) }) ||
			slices.ContainsFunc(c.Items("resources", "claims"), func(n *source.Node) bool { return accelerator.MatchString(n.Text("name")) }) ||
			slices.ContainsFunc(l.environments[c.Node].settings, func(s setting) bool { return strings.HasPrefix(s.Name, "NCCL_") })
	})
}

// checkSettings takes a job that lacks only the container's settings. A harmful one is an error only where it surely
// reaches a card: in a holder, or in a container that passes its settings on.
func (l *linter) checkSettings(pod *workload.Pod, c workload.Container, job settings.Job, passesOn bool) {
	env := l.environments[c.Node]
	reachesCards := passesOn || env.launches || l.catalog.Claimed(pod, c) != 0 || c.Asks(workload.EFAResource) != nil || c.OtherCardResources() != nil
	job.Settings = byName(env.settings)
	for _, s := range env.settings {
		if harm, harmful := settings.Judge(s.Setting, job); harmful {
			if s.conditional || !reachesCards {
				harm.Severity = finding.Warning
			}
			l.report(harmfulEnv.as(harm.Severity).withFix(harm.Fix), s.line, "%s sets %s, %s", c, s.Setting, harm.Effect)
		}
	}
	if reachesCards && (job.EFA || job.Verbs) {
		for _, name := range env.unread {
			l.report(notChecked.withFix("give lint the one file that has it"), name.Line,
				"the settings that %s takes from ConfigMap %q were not checked", c, workload.Short(name.Value))
		}
	}
}
