package check

import (
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// off reads a boolean as libfabric does.
func off(value string) bool {
	return slices.Contains([]string{"0", "no", "false", "off"}, strings.ToLower(value))
}

// environment finds variables that keep libraries off the container's devices.
func (c *container) environment() (findings []finding.Finding) {
	for _, variable := range []struct {
		name     string
		applies  bool
		disables func(value string) bool
	}{
		{"FI_PROVIDER", c.efa, excludesEFA},
		{"NCCL_NET_PLUGIN", c.efa, func(v string) bool { return v == "none" }},
		{"NCCL_NET", c.efa || c.other, func(v string) bool { return v == "socket" }},
		// With EFA, NCCL's own verbs transport is not the one in use.
		{"NCCL_IB_DISABLE", c.other && !c.efa, func(v string) bool { return v == "1" }},
	} {
		if value := c.process.Getenv(variable.name); variable.applies && value != "" && variable.disables(strings.ToLower(value)) {
			findings = append(findings, finding.New(finding.Error, "transport-disabled", "%s=%.80s keeps the job off its RDMA devices", variable.name, value).
				WithFix("Unset "+variable.name+" in the pod and in the image."))
		}
	}
	return findings
}

// excludesEFA reads libfabric's list of providers, which "^" turns into its opposite.
func excludesEFA(value string) bool {
	list, negated := strings.CutPrefix(value, "^")
	named := slices.Contains(strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(",;+: ", r) }), "efa")
	return named == negated
}
