package chart_test

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// everyObject turns on all that the chart can make.
const everyObject = `
openShift: {scc: true}
deviceClasses: {umad: {enabled: true, namespaces: [tools]}}
monitoring: {podMonitor: {enabled: true}, alerts: {enabled: true}, dashboard: {enabled: true}, labels: {team: monitoring}}
controller: {verify: {image: example.com/tools}}
node: {podLabels: {team: nodes}}
`

type object struct {
	Kind     string
	Metadata metav1.ObjectMeta
	Spec     struct {
		Selector       *metav1.LabelSelector
		Template       *struct{ Metadata metav1.ObjectMeta }
		JobLabel       string
		MaxUnavailable intstr.IntOrString
	}
}

// release renders the chart, and returns its objects by "Kind name".
func release(t *testing.T, values string, flags ...string) map[string]object {
	t.Helper()
	out, err := render(t, values, flags...)
	if err != nil {
		t.Fatal(out)
	}
	all := map[string]object{}
	for document := range strings.SplitSeq(out, "\n---") {
		// Only the strict reader refuses a key that comes twice.
		_, err := yaml.YAMLToJSONStrict([]byte(document))
		var o object
		testkit.Must(t, err, yaml.Unmarshal([]byte(document), &o))
		if o.Kind != "" {
			all[o.Kind+" "+o.Metadata.Name] = o
		}
	}
	return all
}

func TestCommonLabelsReachEveryObjectAndNoSelector(t *testing.T) {
	plain := release(t, everyObject)
	labelled := release(t, everyObject+`commonLabels: {team: all, example.com/cost: "012", "on": "true", grafana_dashboard: ""}`)
	if got, want := slices.Sorted(maps.Keys(labelled)), slices.Sorted(maps.Keys(plain)); !slices.Equal(got, want) {
		t.Fatalf("the objects are %q, want %q", got, want)
	}
	check := func(name string, got, own map[string]string) {
		want := map[string]string{"team": "all", "example.com/cost": "012", "on": "true"}
		maps.Copy(want, own)
		if want["grafana_dashboard"] = ""; !maps.Equal(got, want) {
			t.Errorf("%s has the labels %v, want %v", name, got, want)
		}
	}
	for name, o := range labelled {
		check(name, o.Metadata.Labels, plain[name].Metadata.Labels)
		if pod := o.Spec.Template; pod != nil {
			check("the pod of "+name, pod.Metadata.Labels, plain[name].Spec.Template.Metadata.Labels)
		}
		if !reflect.DeepEqual(o.Spec.Selector, plain[name].Spec.Selector) {
			t.Errorf("%s has another selector: %v", name, o.Spec.Selector)
		}
	}
}

func TestFullnameOverrideRenamesAllButTheClasses(t *testing.T) {
	plain := release(t, everyObject)
	for _, name := range []string{"efa", "123", strings.Repeat("n", 50)} {
		renamed := release(t, everyObject, "--set-string=fullnameOverride="+name)
		for old, o := range plain {
			want := old
			if o.Kind != "DeviceClass" {
				want = strings.Replace(old, " fabricwire", " "+name, 1)
			}
			if got, found := renamed[want]; !found || !reflect.DeepEqual(got.Spec.Selector, o.Spec.Selector) {
				t.Errorf("there is no %s with the selector of %s", want, old)
			}
		}
		// FabricwireDriverDown looks for this word in the job's name.
		label := renamed["PodMonitor "+name].Spec.JobLabel
		if job := renamed["DaemonSet "+name+"-node"].Spec.Template.Metadata.Labels[label]; job != "fabricwire" {
			t.Errorf("under the name %s, the scrapes' job is %q", name, job)
		}
	}
	if label := plain["PodMonitor fabricwire"].Spec.JobLabel; label != "" {
		t.Errorf("the job of an existing install is renamed after %s", label)
	}
}

func TestTheBudgetCoversTheControllerAlone(t *testing.T) {
	for values, want := range map[string]string{
		"": "1",
		"controller: {podDisruptionBudget: {maxUnavailable: 50%}}": "50%",
		"controller: {podDisruptionBudget: {enabled: false}}":      "",
		"controller: {enabled: false}":                             "",
		// So it is after helm upgrade --reuse-values from a chart without these values.
		"{controller: {podDisruptionBudget: null}, commonLabels: null, fullnameOverride: null}": "",
	} {
		all := release(t, values)
		budget, found := all["PodDisruptionBudget fabricwire-controller"]
		if found != (want != "") {
			t.Errorf("with %q there is a budget: %v", values, found)
		} else if found && (budget.Spec.MaxUnavailable.String() != want ||
			!reflect.DeepEqual(budget.Spec.Selector, all["Deployment fabricwire-controller"].Spec.Selector)) {
			t.Errorf("with %q the budget is %+v", values, budget.Spec)
		}
	}
}
