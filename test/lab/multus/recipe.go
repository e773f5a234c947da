package multus

import (
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// Network is a NetworkAttachmentDefinition.
type Network struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Config string `json:"config"`
	} `json:"spec"`
}

// Recipe is one example: a network, a claim for its card, and a pod with both.
type Recipe struct {
	Network  Network
	Template resourcev1.ResourceClaimTemplate
	Pod      corev1.Pod
}

// Path returns that of a file among the recipes.
func Path(t lab.T, file string) string {
	t.Helper()
	repository, err := lab.Repository()
	testkit.Must(t, err)
	return filepath.Join(repository, "deploy", "examples", "multus", file)
}

// Read parses a recipe, after replacing each old text with the new one that follows it.
func Read(t lab.T, file string, oldnew ...string) *Recipe {
	t.Helper()
	content, err := os.ReadFile(Path(t, file))
	testkit.Must(t, err)
	documents := strings.Split(strings.NewReplacer(oldnew...).Replace(string(content)), "\n---\n")
	if len(documents) != 3 {
		t.Fatalf("%s has %d documents, want a network, a template and a pod", file, len(documents))
	}
	var r Recipe
	testkit.Must(t, yaml.UnmarshalStrict([]byte(documents[0]), &r.Network),
		yaml.UnmarshalStrict([]byte(documents[1]), &r.Template), yaml.UnmarshalStrict([]byte(documents[2]), &r.Pod))
	return &r
}

// Create makes the recipe's objects, and returns its pod.
func (r *Recipe) Create(t lab.T, l *lab.Lab, namespace string) *corev1.Pod {
	t.Helper()
	network, err := yaml.Marshal(r.Network)
	testkit.Must(t, err)
	l.Apply(t, namespace, string(network))
	r.Template.Namespace, r.Pod.Namespace = namespace, namespace
	l.Create(t, &r.Template, &r.Pod)
	return &r.Pod
}
