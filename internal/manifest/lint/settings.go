package lint

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

var harmfulEnv = rule{"harmful-env", finding.Warning, "remove the setting; libfabric 1.18 and later choose well without it"}

// A setting is a variable of libfabric or libibverbs.
type setting struct {
	name, value string
	known       bool // false if the value comes from elsewhere
	line        int
}

type settings []setting

// assignment matches NAME=value in a command line or script: after export, after mpirun's -x, or on its own.
var assignment = regexp.MustCompile(`(?:^|[\s;&("'])((?:FI|RDMAV|IBV)_[A-Z_]+)=["']?([^\s;&)"'\\]*)`)

func settingsOf(c workload.Container) settings {
	var found settings
	add := func(name, value string, given bool, line int) {
		found = append(found, setting{name, value, given && !strings.ContainsAny(value, "$`"), line})
	}
	for _, env := range c.Items("env") {
		add(env.Text("name"), env.Text("value"), env.Get("valueFrom") == nil, env.Line)
	}
	for _, word := range slices.Concat(c.Items("command"), c.Items("args")) {
		for line, text := range word.Lines() {
			if code := strings.TrimSpace(text); !strings.HasPrefix(code, "#") && !strings.HasPrefix(code, "echo ") {
				for _, match := range assignment.FindAllStringSubmatch(code, -1) {
					add(match[1], match[2], true, line)
				}
			}
		}
	}
	return found
}

// is reports whether s has the value as libfabric reads a boolean.
func (s setting) is(value bool) bool {
	spellings := []string{"0", "false", "no", "off"}
	if value {
		spellings = []string{"1", "true", "yes", "on"}
	}
	return s.known && slices.Contains(spellings, strings.ToLower(s.value))
}

func (all settings) is(name string, value bool) bool {
	return slices.ContainsFunc(all, func(s setting) bool { return s.name == name && s.is(value) })
}

// forkSafe reports whether fork support is on, which makes libfabric do without huge pages.
func (all settings) forkSafe() bool {
	return all.is("FI_EFA_FORK_SAFE", true) ||
		slices.ContainsFunc(all, func(s setting) bool { return s.name == "RDMAV_FORK_SAFE" || s.name == "IBV_FORK_SAFE" })
}

func (l *linter) checkSettings(c workload.Container) {
	all := settingsOf(c)
	forkSafe := all.forkSafe()
	for _, s := range all {
		if severity, harm := harmOf(s, forkSafe); harm != "" {
			shown := s.name
			if s.known {
				shown += "=" + workload.Short(s.value)
			}
			l.report(harmfulEnv.as(severity), s.line, "%s sets %s, %s", c, shown, harm)
		}
	}
}

// harmOf says what a setting does to a process on EFA, or "" if it does no harm.
func harmOf(s setting, forkSafe bool) (finding.Severity, string) {
	switch s.name {
	case "FI_EFA_MTU_SIZE", "FI_EFA_TX_IOV_LIMIT", "FI_EFA_RX_IOV_LIMIT":
		return finding.Error, "on which libfabric aborts, whatever the value"
	case "RDMAV_FORK_SAFE", "IBV_FORK_SAFE":
		return finding.Warning, "which AWS says can break programs on current kernels"
	}
	if !s.known {
		return "", ""
	}
	number, err := strconv.Atoi(s.value)
	switch {
	case s.name == "FI_PROVIDER" && excludesEFA(s.value):
		return finding.Error, "so libfabric does not use the job's EFAs"
	case s.name == "FI_EFA_TX_MIN_CREDITS" && err == nil && number <= 0, s.name == "FI_EFA_IFACE" && s.value == "":
		return finding.Error, "on which libfabric aborts"
	case s.name == "FI_EFA_IFACE" && s.value != "all":
		return finding.Warning, "but the scheduler may give the pod other cards"
	case s.name == "FI_EFA_USE_HUGE_PAGE" && s.is(true) && forkSafe:
		return finding.Error, "on which libfabric aborts, because fork support is on too"
	case s.name == "FI_EFA_USE_DEVICE_RDMA" && s.is(true):
		return finding.Warning, "on which libfabric aborts where the card has no RDMA read"
	case s.name == "FI_EFA_USE_DEVICE_RDMA" && s.is(false):
		return finding.Warning, "which turns off the card's RDMA, and with it GPUDirect"
	}
	return "", ""
}

// excludesEFA reads libfabric's provider filter: a list to use, or after ^ a list to leave out.
func excludesEFA(filter string) bool {
	list, negated := strings.CutPrefix(strings.ToLower(filter), "^")
	named := slices.ContainsFunc(strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ';' }),
		func(provider string) bool { return provider == "efa" || strings.HasPrefix(provider, "efa-") })
	return filter != "" && named == negated
}
