package lint

import (
	"regexp"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

var (
	unknownAttribute = newRule("unknown-attribute", finding.Error, "use one of "+strings.Join(api.AttributeNames, ", "))
	invalidConfig    = newRule("invalid-config", finding.Error, "correct it as docs/cards.md shows; the driver would refuse the claim, and the pod never start")
)

// attributeUse matches device.attributes["domain"].name, with the other ways to write each part. A name that a
// parenthesis follows is a macro's or a function's.
var attributeUse = regexp.MustCompile(
	`device\s*\.\s*attributes\s*\[\s*(?:["']([\w.-]+)["']|device\.driver)\s*\]\s*(?:\.\??(\w+)(\s*\()?|\[\??\s*["'](\w+)["']\s*\])`)

// isPublished reports whether fabricwire has an attribute. The driver can be renamed, so any domain but the standard
// ones may be its own.
func isPublished(domain, name string) bool {
	return slices.Contains(api.AttributeNames, domain+"/"+name) || !strings.HasPrefix(domain, "resource.") && slices.Contains(api.AttributeNames, name)
}

// onlyOurs reports whether no other driver can serve an alternative, or give its devices more attributes.
func (l *linter) onlyOurs(alternative *source.Node) bool {
	class := alternative.Text("deviceClassName")
	return l.catalog.Class(class).Own && class != api.AWSClass && alternative.Get("derivedAttributes") == nil
}

// checkSelectors looks at the selectors of a request or a class. Unless all its devices are ours, only our own domain counts.
func (l *linter) checkSelectors(owner workload.Object, parent *source.Node, ours bool) {
	for _, selector := range parent.Items("selectors") {
		expression := selector.Get("cel", "expression")
		for _, use := range attributeUse.FindAllStringSubmatch(expression.Text(), -1) {
			domain, name, isCall := use[1], use[2]+use[4], use[3] != ""
			if (ours || domain == api.DefaultDriver) && !isCall && !isPublished(domain, name) {
				l.report(unknownAttribute, expression.Line, "a selector of %s reads %s, which no device of fabricwire has",
					owner, workload.Short(strings.TrimPrefix(domain+"/"+name, "/")))
			}
		}
	}
}

// checkConstraintAttribute reports a constraint that a request can never meet, because its devices lack the attribute.
func (l *linter) checkConstraintAttribute(c *workload.Claim, constraint, request *source.Node) {
	for _, attribute := range []*source.Node{constraint.Get("matchAttribute"), constraint.Get("distinctAttribute")} {
		domain, name, qualified := strings.Cut(attribute.Text(), "/")
		if attribute == nil || strings.Contains(attribute.Value, "$") || qualified && isPublished(domain, name) {
			continue
		}
		if slices.ContainsFunc(covered(constraint, request), l.onlyOurs) {
			l.report(unknownAttribute, attribute.Line, "a constraint of %s is on %s, which no device of fabricwire has, so it never allocates",
				c, workload.Short(attribute.Value))
		}
	}
}

// checkConfigs reads each DeviceConfig as the driver will.
func (l *linter) checkConfigs(owner workload.Object, configs []*source.Node) {
	for _, config := range configs {
		parameters := config.Get("opaque", "parameters")
		ours := config.Text("opaque", "driver") == api.DefaultDriver || strings.HasPrefix(parameters.Text("apiVersion"), api.DefaultDriver+"/")
		if parameters == nil || !ours {
			continue
		}
		// What a variable will become is not known, and null passes for any type.
		if _, err := grant.ParseConfig(parameters.JSON()); err != nil {
			l.report(invalidConfig, parameters.Line, "in %s: %s", owner, workload.Short(strings.ReplaceAll(err.Error(), "\n", ", ")))
		}
	}
}
