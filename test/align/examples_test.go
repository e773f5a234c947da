package align

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

// An example is a file in deploy/examples.
type example struct {
	file string
	// machine is the simulated machine that it is allocated on.
	machine string
	// devices is how many its pod gets, and pods how many of its claims fill the machine.
	devices, pods int
	// flag and count, if set, make `fabricwire template` print the example's templates.
	flag  string
	count int
}

var examples = []example{
	{file: "mpijob-hpc7g.yaml", machine: "c5n.18xlarge", devices: 1, pods: 1}, // one EFA, like an hpc7g
	{file: "nccl-tests-p5.yaml", machine: "p5.48xlarge", devices: 40, pods: 1, flag: "--gpus", count: 8},
	{file: "p5-fraction.yaml", machine: "p5.48xlarge", devices: 10, pods: 4, flag: "--gpus", count: 2},
	{file: "all-efas.yaml", machine: "p5.48xlarge", devices: 32, pods: 1, flag: "--nics", count: 32},
	{file: "infiniband.yaml", machine: "infiniband", devices: 1, pods: 12},
	{file: "trainium.yaml", machine: "trn1.32xlarge", devices: 6, pods: 4, flag: "--neuron", count: 4},
	{file: "shared-efa.yaml", machine: "c5n.18xlarge", devices: 1, pods: 1},
}

// podsIn returns a manifest's pod specs, also those of kinds that the lab has no operator for.
func podsIn(t *testing.T, manifest string) (pods []corev1.PodSpec) {
	t.Helper()
	var visit func(value any)
	visit = func(value any) {
		fields, _ := value.(map[string]any)
		if fields["containers"] != nil {
			data, err := json.Marshal(fields)
			testkit.Must(t, err)
			var pod corev1.PodSpec
			testkit.Must(t, yaml.UnmarshalStrict(data, &pod))
			pods = append(pods, pod)
		}
		for _, field := range fields {
			visit(field)
		}
	}
	for doc := range strings.SplitSeq(manifest, "\n---\n") {
		var object any
		testkit.Must(t, yaml.Unmarshal([]byte(doc), &object))
		visit(object)
	}
	return pods
}

func (n *node) testExample(t *testing.T, e example) {
	path := filepath.Join(n.Kit.Repository, "deploy", "examples", e.file)
	if findings := n.Command(t, n.Kit.Fabricwire, "lint", path); findings != "" {
		t.Error(findings)
	}
	data, err := os.ReadFile(path)
	testkit.Must(t, err)
	manifest, namespace := string(data), n.Namespace(t)
	if e.flag != "" {
		if templates, _, _ := strings.Cut(n.template(t, e.flag, e.count), "\n\n"); !strings.Contains(manifest, templates) {
			t.Errorf("the example lacks the templates of today:\n%s", templates)
		}
	}
	for doc := range strings.SplitSeq(manifest, "\n---\n") {
		if !strings.Contains(doc, "kind: MPIJob") {
			_, err := n.Try(t, doc, "kubectl", "create", "--dry-run=server", "--namespace", namespace, "--filename=-")
			testkit.Must(t, err)
		}
	}
	claimed := false
	for _, spec := range podsIn(t, manifest) {
		// The namespace admits only pods that meet the restricted Pod Security Standard.
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "example"}, Spec: spec}
		_, err := n.Client.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		testkit.Must(t, err)
		if spec.ResourceClaims == nil {
			continue
		}
		claimed = true
		pods := n.fill(t, n.stored(t, claimsOf(t, manifest, spec)...))
		if len(pods) != e.pods || len(pods[0]) != e.devices {
			t.Errorf("the machine holds %v; want %d pods of %d devices", pods, e.pods, e.devices)
		}
	}
	if !claimed {
		t.Error("no pod has a claim")
	}
}
