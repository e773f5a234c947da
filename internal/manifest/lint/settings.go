package lint

import (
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
}

var (
	// assignment matches NAME=value in a command line or script: after export, after mpirun's -x, or on its own.
	assignment = regexp.MustCompile(`(?:^|[\s;&("'])([A-Z]+_\w+)=(?:"([^"]*)"|'([^']*)'|([^\s;&)"'\\]*))`)
	// accelerator matches the name of a resource or a claim whose devices talk through NCCL or its like.
	accelerator = regexp.MustCompile(`gpu|neuron`)
)

func settingsOf(c workload.Container) (found []setting) {
	add := func(name, value string, opaque bool, line int) {
		found = append(found, setting{settings.Setting{Name: name, Value: value, Opaque: opaque || strings.ContainsAny(value, "$`")}, line})
	}
	for _, env := range c.Items("env") {
		add(env.Text("name"), env.Text("value"), env.Get("valueFrom") != nil, env.Line)
	}
	for _, env := range c.Fields("environment") { // as a Flux MiniCluster has them
		add(env.Key, env.Value, false, env.Line)
	}
	// The three words of --mca NAME value may be items of their own.
	var option, parameter string
	for _, item := range slices.Concat(c.Items("command"), c.Items("args")) {
		for line, text := range item.Lines() {
			code := strings.TrimSpace(text)
			if strings.HasPrefix(code, "#") || strings.HasPrefix(code, "echo ") {
				continue
			}
			for _, match := range assignment.FindAllStringSubmatch(code, -1) {
				add(match[1], match[2]+match[3]+match[4], false, line)
			}
			for word := range strings.FieldsSeq(strings.TrimSuffix(code, `\`)) {
				if option == "--mca" || option == "-mca" {
					add(settings.MCAPrefix+parameter, strings.Trim(word, `"';`), false, line)
				}
				option, parameter = parameter, word
			}
		}
	}
	return found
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
func usesCollectives(pod *workload.Pod) bool {
	return slices.ContainsFunc(pod.Containers, func(c workload.Container) bool {
		limits := c.Get("resources", "limits")
		return limits != nil && slices.ContainsFunc(limits.Children, func(n *source.Node) bool { return accelerator.MatchString(n.Key) }) ||
			slices.ContainsFunc(c.Items("resources", "claims"), func(n *source.Node) bool { return accelerator.MatchString(n.Text("name")) }) ||
			slices.ContainsFunc(settingsOf(c), func(s setting) bool { return strings.HasPrefix(s.Name, "NCCL_") })
	})
}

// checkSettings takes a job that lacks only the container's settings.
func (l *linter) checkSettings(c workload.Container, job settings.Job) {
	all := settingsOf(c)
	job.Settings = byName(all)
	for _, s := range all {
		if harm, harmful := settings.Judge(s.Setting, job); harmful {
			l.report(harmfulEnv.as(harm.Severity).withFix(harm.Fix), s.line, "%s sets %s, %s", c, s.Setting, harm.Effect)
		}
	}
}
