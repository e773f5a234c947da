package align

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// prepareKueue adds Kueue to the kit's Path, and the directory of its CRDs to the end of HostDirs.
func prepareKueue(ctx context.Context, kit *lab.Kit) error {
	bin, err := lab.Tool(ctx, "kueue")
	if err != nil {
		return err
	}
	// A cached binary may outlive the module cache.
	list := exec.CommandContext(ctx, "go", "list", "-f", "{{.Module.Dir}}", "sigs.k8s.io/kueue/cmd/kueue")
	list.Dir, list.Stderr = filepath.Join(kit.Repository, "test", "tools", "kueue"), os.Stderr
	source, err := list.Output()
	kit.Path = append(kit.Path, bin)
	kit.HostDirs = append(kit.HostDirs, filepath.Join(strings.TrimSpace(string(source)), "config", "components", "crd", "bases"))
	return err
}

// startKueue runs Kueue with the manual's configuration. Its webhooks are not registered, so jobs must start suspended.
func (n *node) startKueue(t *testing.T) {
	n.Kubectl(t, "create", "--filename", n.Kit.HostDirs[len(n.Kit.HostDirs)-1])
	n.Kubectl(t, "wait", "--for=condition=Established", "customresourcedefinitions", "--all", "--timeout="+n.Options.Timeout.String())

	const certificates = "/etc/kueue/metrics/certs" // Kueue has no setting for this one.
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	testkit.Must(t, err, os.MkdirAll(certificates, 0o755))
	config := filepath.Join(t.TempDir(), "kueue.yaml")
	testkit.Must(t,
		os.WriteFile(certificates+"/tls.crt", certificate, 0o600),
		os.WriteFile(certificates+"/tls.key", key, 0o600),
		os.WriteFile(config, []byte(n.documented(t, "apiVersion: config.kueue")+`
leaderElection: {leaderElect: false}
internalCertManagement: {enable: false}
webhook: {certDir: `+certificates+`}
featureGates: {VisibilityOnDemand: false}
`), 0o600))
	n.Spawn(t, "kueue", "kueue", "--config="+config)
}

// documented returns the manual's YAML block that starts with these words.
func (n *node) documented(t *testing.T, start string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(n.Kit.Repository, "docs", "queues.md"))
	testkit.Must(t, err)
	block := regexp.MustCompile("(?s)```yaml\n(" + regexp.QuoteMeta(start) + ".*?)```").FindSubmatch(page)
	if block == nil {
		t.Fatalf("the page on queues has no block that starts with %q", start)
	}
	return string(block[1])
}

// A queue is a LocalQueue on the manual's ClusterQueue, which has a quota of one p5.
type queue struct {
	*node
	namespace string
}

func (n *node) testKueue(t *testing.T) {
	n.startKueue(t)
	q := queue{n, n.Namespace(t)}
	n.Apply(t, q.namespace, n.documented(t, "apiVersion: kueue"))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(n.Kubectl(t, "describe", "workloads,clusterqueues", "--namespace", q.namespace))
		}
		n.Kubectl(t, "delete", "--namespace", q.namespace, "jobs", "--all", "--wait=false")
	})

	q.submit(t, "quarter", q.templated(t, 2))
	if devices := n.running(t, q.podOf(t, "quarter")); len(devices) != 10 {
		t.Errorf("a quarter of the node is %v", devices)
	} else {
		n.checkAligned(t, devices, 2)
	}
	q.expectUsage(t, "vpc.amazonaws.com/efa=8", "nvidia.com/gpu=2")

	q.submit(t, "whole", q.templated(t, 8))
	q.expectHeld(t, "whole", "insufficient unused quota for vpc.amazonaws.com/efa", "8 more needed")
	n.Kubectl(t, "delete", "--namespace", q.namespace, "job", "quarter", "--cascade=background")
	if devices := n.running(t, q.podOf(t, "whole")); len(devices) != 40 {
		t.Errorf("the whole node is %v", devices)
	}
	q.expectUsage(t, "vpc.amazonaws.com/efa=32", "nvidia.com/gpu=8")

	q.submit(t, "limit", lab.LimitPod(q.namespace, "limit", 4).Spec)
	q.expectHeld(t, "limit", "insufficient unused quota for vpc.amazonaws.com/efa", "4 more needed")
	n.Kubectl(t, "delete", "--namespace", q.namespace, "job", "whole", "--cascade=background")
	if nodes := n.View(t, q.podOf(t, "limit"), "main").Nodes; len(nodes) != 4 {
		t.Errorf("a limit of 4 gives %v", nodes)
	}
	q.expectUsage(t, "vpc.amazonaws.com/efa=4", "nvidia.com/gpu=0")

	// This is why no template has that mode.
	n.Apply(t, q.namespace, `{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: all},
		spec: {spec: {devices: {requests: [{name: efa, exactly: {deviceClassName: efa.fabricwire.io, allocationMode: All}}]}}}}`)
	q.submit(t, "all", corev1.PodSpec{
		ResourceClaims: []corev1.PodResourceClaim{{Name: "efa", ResourceClaimTemplateName: new("all")}},
		Containers:     []corev1.Container{lab.Container("main", "efa")},
	})
	q.expectHeld(t, "all", "AllocationMode 'All' is not supported")
}

// templated applies the templates for a number of GPUs, and returns the lines for the pod.
func (q queue) templated(t *testing.T, gpus int) corev1.PodSpec {
	t.Helper()
	manifest := q.template(t, "--gpus", gpus)
	q.Apply(t, q.namespace, manifest)
	return stanzaOf(t, manifest)
}

func (q queue) submit(t *testing.T, name string, stanza corev1.PodSpec) {
	t.Helper()
	pod := lab.Pod(q.namespace, name).Spec
	pod.ResourceClaims, pod.Containers[0].Resources = stanza.ResourceClaims, stanza.Containers[0].Resources
	// Where the runtime may not raise memlock, the first container on a node fails to start. The job then keeps its pod.
	pod.RestartPolicy = corev1.RestartPolicyOnFailure
	_, err := q.Client.BatchV1().Jobs(q.namespace).Create(t.Context(), &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"kueue.x-k8s.io/queue-name": "training"}},
		Spec:       batchv1.JobSpec{Suspend: new(true), Template: corev1.PodTemplateSpec{Spec: pod}},
	}, metav1.CreateOptions{})
	testkit.Must(t, err)
}

func (q queue) pods(t *testing.T, job string) []corev1.Pod {
	t.Helper()
	list, err := q.Client.CoreV1().Pods(q.namespace).List(t.Context(), metav1.ListOptions{LabelSelector: batchv1.JobNameLabel + "=" + job})
	testkit.Must(t, err)
	return list.Items
}

func (q queue) podOf(t *testing.T, job string) (pod *corev1.Pod) {
	t.Helper()
	q.WaitFor(t, "Kueue to admit "+job, func() error {
		pods := q.pods(t, job)
		if len(pods) == 0 {
			return errors.New("it has no pod")
		}
		pod = &pods[0]
		return nil
	})
	return pod
}

func (q queue) expectHeld(t *testing.T, job string, reason ...string) {
	t.Helper()
	q.WaitForLine(t, func() string {
		return q.Kubectl(t, "get", "workloads", "--namespace", q.namespace,
			`--output=jsonpath={range .items[*]}{.metadata.name} {.status.conditions[*].message}{"\n"}{end}`)
	}, append(reason, fmt.Sprint("job-", job, "-"))...)
	if pods := q.pods(t, job); len(pods) > 0 {
		t.Errorf("job %s is held, and has pod %s", job, pods[0].Name)
	}
}

func (q queue) expectUsage(t *testing.T, amounts ...string) {
	t.Helper()
	for i := range amounts {
		amounts[i] += ";"
	}
	q.WaitForLine(t, func() string {
		return q.Kubectl(t, "get", "clusterqueue", "p5", "--output=jsonpath={range .status.flavorsUsage[*].resources[*]}{.name}={.total};{end}")
	}, amounts...)
}
