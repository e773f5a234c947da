package chart_test

import (
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

// rights returns what the chart's roles allow, as "verb resource", by the role's name.
func rights(t *testing.T, manifest string) map[string][]string {
	t.Helper()
	all := map[string][]string{}
	for document := range strings.SplitSeq(manifest, "\n---") {
		var role rbacv1.Role
		if err := yaml.Unmarshal([]byte(document), &role); err != nil {
			t.Fatal(err)
		}
		for _, rule := range role.Rules {
			for _, resource := range rule.Resources {
				for _, verb := range rule.Verbs {
					all[role.Name] = append(all[role.Name], verb+" "+resource)
				}
			}
		}
	}
	return all
}

// The labs show that these rights are enough.
func TestDriverHasOnlyTheRightsOfItsMode(t *testing.T) {
	var (
		always = []string{"get nodes", "list nodes", "watch nodes", "create events", "patch events", "get resourceclaims",
			"list resourceslices", "delete resourceslices", "list devicetaintrules", "watch devicetaintrules", "obey policies"}
		pods    = []string{"get pods", "list pods", "watch pods"}
		publish = []string{"watch resourceslices", "create resourceslices", "update resourceslices"}
		status  = []string{"update resourceclaims/status", "associated-node:update resourceclaims/driver"}
	)
	for values, want := range map[string][]string{
		"":                   slices.Concat(always, publish, status),
		"claimStatus: false": slices.Concat(always, publish),
		"inject: nri":        slices.Concat(always, pods, publish, status),
		"api: device-plugin": slices.Concat(always),
		"{api: device-plugin, apiByNodeLabel: true}": slices.Concat(always, publish, status),
		"apiByNodeLabel: true":                       slices.Concat(always, publish, status),
		"api: dra":                                   slices.Concat(always, publish, status),
	} {
		out, err := render(t, values, "--set=controller.enabled=false")
		if err != nil {
			t.Fatal(out)
		}
		roles := rights(t, out)
		got := roles["fabricwire-node"]
		slices.Sort(got)
		if slices.Sort(want); len(roles) != 1 || !slices.Equal(got, want) {
			t.Errorf("with %q the roles are %q, want only the driver's, with %q", values, roles, want)
		}
		may := slices.Contains(got, status[0])
		if tries, policed := !strings.Contains(out, "--claim-status=false"), strings.Contains(out, "name: fabricwire-node-status"); tries != may || policed != may {
			t.Errorf("with %q the driver may write claims' status: %v; it tries to: %v; a policy limits it: %v", values, may, tries, policed)
		}
	}
}
