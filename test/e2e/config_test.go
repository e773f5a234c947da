package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/probe"
)

const ownClass = `
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: scratch.example.com}
spec:
  selectors: [{cel: {expression: device.driver == "fabricwire.io"}}]
  config:
    - opaque:
        driver: fabricwire.io
        parameters: {apiVersion: fabricwire.io/v1alpha1, kind: DeviceConfig, memlock: 5Mi, mountProfiles: [libraries, scratch]}
`

func (c *cluster) deviceConfig(t *testing.T) {
	ns := c.Namespace(t)
	c.Apply(t, "", ownClass)
	start := func(name, class, fields string) *corev1.Pod {
		pod := lab.Pod(ns, name, name)
		c.Create(t, lab.Configure(lab.Claim(ns, name, lab.Request("efa", class, 1)), fields), pod)
		return pod
	}
	refusals := []struct{ name, fields, want string }{
		{"unknown-field", `"memlok": "1Mi"`, `unknown field "memlok"`},
		{"unknown-profile", `"mountProfiles": ["absent"]`, `unknown mount profile "absent"`},
		{"other-profile", `"mountProfiles": ["scratch"]`, `"scratch" is not allowed by its class`},
		{"more-memlock", `"memlock": "4Mi"`, "memlock 4Mi is above its class's limit, 3Mi"},
		{"umad", `"umad": true`, "only a DeviceClass may turn on umad"},
	}
	for _, refusal := range refusals {
		start(refusal.name, lab.EFAClass, refusal.fields)
	}
	modest := start("modest", lab.EFAClass, `"memlock": "1Mi", "mountProfiles": []`)
	picky := start("picky", "scratch.example.com", `"mountProfiles": ["scratch"]`)

	c.expect(t, modest, "main", due{nodes: c.dueTo(t, ns, "modest").nodes, memlock: 1 << 20})
	view := c.expect(t, picky, "main", due{nodes: c.dueTo(t, ns, "picky").nodes, memlock: 5 << 20})
	if got := view.Mounts["/scratch"]; got != "rw" {
		t.Errorf("a writable profile is mounted %q", got)
	}
	for _, refusal := range refusals {
		c.WaitForEvent(t, ns, refusal.name, "claim "+ns+"/"+refusal.name, refusal.want)
		if files := c.files(t, c.claimUID(t, ns, refusal.name)); len(files) > 0 {
			t.Errorf("the refused claim %s left %q", refusal.name, files)
		}
	}
}

// defaultValues runs the chart as it comes, with unlimited memlock.
func (c *cluster) defaultValues(t *testing.T) {
	c.Install(t)
	ceiling := lab.MemlockCeiling(t)
	t.Run("memlock is unlimited or the host's limit is named", func(t *testing.T) {
		ns := c.Namespace(t)
		pod := c.hold(t, ns, "holder", 1)
		if ceiling != probe.Unlimited {
			c.WaitForEvent(t, ns, pod.Name, "MemlockLimited", "LimitMEMLOCK")
		}
		c.expect(t, pod, "main", due{nodes: c.dueTo(t, ns, "holder").nodes, memlock: ceiling})
	})
	for name, nodes := range map[string]int{"four-efas": 4, "all-efas": 32, "shared-efa": 1} {
		t.Run("example "+name, func(t *testing.T) { c.runExample(t, name, nodes) })
	}
}

// runExample checks that each pod of an example finishes, having listed so many verbs nodes.
func (c *cluster) runExample(t *testing.T, name string, nodes int) {
	t.Helper()
	ns := c.Namespace(t)
	manifest, err := os.ReadFile(filepath.Join(c.Kit.Repository, "deploy/examples", name+".yaml"))
	testkit.Must(t, err)
	c.LoadExampleImage(t)
	c.Apply(t, ns, string(manifest))
	pods, err := c.Client.CoreV1().Pods(ns).List(t.Context(), metav1.ListOptions{})
	if err != nil || len(pods.Items) == 0 {
		t.Fatalf("the example made no pod (error: %v)", err)
	}
	for _, pod := range pods.Items {
		if log := c.Logs(t, c.WaitForPhase(t, &pod, corev1.PodSucceeded), "main"); strings.Count(log, "uverbs") != nodes {
			t.Errorf("%s should list %d verbs nodes:\n%s", pod.Name, nodes, log)
		}
	}
}
