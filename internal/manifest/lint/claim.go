package lint

import (
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

var (
	tooManyDevices    = newRule("too-many-devices", finding.Error, "split it into several claims; `fabricwire template` does that and keeps them aligned")
	allWithConstraint = newRule("all-with-constraint", finding.Error, "ask for a count in place of All, or remove the constraint")
	invalidCount      = newRule("invalid-count", finding.Error, "write a number from 1 up without quotes, or remove the request")
	invalidRequest    = newRule("invalid-request", finding.Error, "move it under exactly")
)

// The API's limit on the requests and on the constraints of a claim.
const maxListed = 32

func (l *linter) checkClaim(c *workload.Claim) {
	l.checkConfigs(c.Object, c.Devices.Items("config"))
	if c.Class == (workload.Class{}) {
		return // It is for another driver.
	}
	requests := c.Devices.Items("requests")
	total, allEFAs := int64(0), 0
	for _, request := range requests {
		l.checkShape(c, request)
		alternatives := workload.Alternatives(request)
		counts := make([]int64, len(alternatives))
		for i, alternative := range alternatives {
			counts[i] = l.checkCount(c, alternative)
			l.checkSelectors(c.Object, alternative, l.onlyOurs(alternative))
		}
		total += slices.Min(counts)
		if len(alternatives) == 1 && isAll(alternatives[0]) && alternatives[0].Get("selectors") == nil &&
			c.Requests[request.Text("name")] == workload.EFA {
			allEFAs++
		}
	}
	switch {
	case total > claim.MaxDevices:
		l.report(tooManyDevices, c.Devices.Get("requests").Line, "%s asks for at least %d devices, and a claim holds at most %d", c, total, claim.MaxDevices)
	case allEFAs > 0 && len(requests) > 1:
		l.report(tooManyDevices.as(finding.Warning), c.Devices.Get("requests").Line,
			"%s asks for all EFAs and more; a claim holds at most %d devices, and a p5 has that many EFAs", c, claim.MaxDevices)
	}
	constraints := c.Devices.Items("constraints")
	if total <= claim.MaxDevices {
		l.reportSlow(l.searchOf(c), c.Devices.Get("requests").Line, c.String())
	}
	for _, constraint := range constraints[:min(len(constraints), maxListed)] {
		for _, request := range requests[:min(len(requests), maxListed)] {
			l.checkConstraint(c, constraint, request)
			l.checkConstraintAttribute(c, constraint, request)
		}
	}
}

// checkShape reports a request that is written as for v1beta1, in a later version.
func (l *linter) checkShape(c *workload.Claim, request *source.Node) {
	if c.APIVersion != "resource.k8s.io/v1" && c.APIVersion != "resource.k8s.io/v1beta2" {
		return
	}
	for _, key := range []string{"deviceClassName", "count", "allocationMode", "selectors", "adminAccess", "tolerations", "capacity"} {
		if field := request.Get(key); field != nil {
			l.report(invalidRequest, field.Line, "%s has %s directly in a request, where %s has no such field", c, key, c.APIVersion)
			return
		}
	}
}

func isAll(alternative *source.Node) bool { return alternative.Text("allocationMode") == "All" }

// checkCount returns the fewest devices that an alternative can stand for.
func (l *linter) checkCount(c *workload.Claim, alternative *source.Node) int64 {
	if mode := alternative.Get("allocationMode"); !slices.Contains([]string{"", "All", "ExactCount"}, mode.Text()) && !source.IsVariable(mode.Value) {
		l.report(invalidCount.withFix("write ExactCount or All"), mode.Line, "%s has the allocationMode %q", c, workload.Short(mode.Value))
	}
	n := alternative.Get("count")
	if n == nil || n.Kind == source.Null {
		return 1
	}
	count, isInt := n.Int()
	_, parseErr := strconv.Atoi(n.Value)
	limit, limitErr := workload.ParseCount(n)
	switch {
	case isAll(alternative) && (!isInt || count != 0):
		l.report(invalidCount.withFix("remove one of the two"), n.Line, "%s has both allocationMode All and a count, which the API server refuses", c)
	case isAll(alternative):
	case isInt && count > 0:
		return min(count, 1<<31)
	case isInt && count == 0:
		l.report(invalidCount.as(finding.Warning), n.Line, "%s has a count of 0, which the API server turns into 1", c)
	case isInt:
		l.report(invalidCount, n.Line, "%s has a negative count", c)
	case parseErr == nil || n.IsQuoted() && source.IsVariable(n.Value):
		l.report(invalidCount, n.Line, "%s has its count in quotes, which the API server accepts in limits but not in a claim", c)
	case (limitErr != nil || limit.Placeholder == "") && !strings.ContainsAny(n.Value, "${"):
		l.report(invalidCount, n.Line, "%s has the count %q, which is no whole number", c, workload.Short(n.Value))
	}
	return 1
}

// checkConstraint reports a match that All breaks. The scheduler does not narrow All to the devices that match; it
// fails if any of them differs.
func (l *linter) checkConstraint(c *workload.Claim, constraint, request *source.Node) {
	attribute, name := constraint.Get("matchAttribute"), request.Text("name")
	if attribute == nil {
		return
	}
	short := path.Base(attribute.Value)
	severity := finding.Warning
	switch {
	case slices.Contains([]string{"pcieRoot", "pcieSwitch", "pciBusID", "pciAddress", "ibName", "rdmaDevice", "netdev", "devicegroup1_id"}, short):
		severity = finding.Error
	case !slices.Contains([]string{"numaNode", "devicegroup4_id", "devicegroup8_id"}, short):
		return // All of a machine's cards may well agree on it.
	}
	for _, alternative := range covered(constraint, request) {
		if !isAll(alternative) {
			continue
		}
		selectors := alternative.Items("selectors")
		if slices.ContainsFunc(selectors, func(n *source.Node) bool { return strings.Contains(n.Text("cel", "expression"), short) }) {
			continue
		}
		r := allWithConstraint.as(severity)
		if len(selectors) > 0 {
			r = r.as(finding.Warning)
		}
		l.report(r, attribute.Line, "request %q of %s takes all devices, which must then agree on %s; on a machine where they differ, it never allocates",
			workload.Short(name), c, short)
	}
}

// covered returns the alternatives of a request to which a constraint applies.
func covered(constraint, request *source.Node) []*source.Node {
	name, scope := request.Text("name"), constraint.Items("requests")
	return slices.DeleteFunc(slices.Clone(workload.Alternatives(request)), func(alternative *source.Node) bool {
		return len(scope) > 0 && !slices.ContainsFunc(scope[:min(len(scope), maxListed)], func(n *source.Node) bool {
			return n.Value == name || n.Value == name+"/"+alternative.Text("name")
		})
	})
}
