package readiness

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/cluster/status"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

func (c cluster) waitForRow(t *testing.T, says ...string) {
	t.Helper()
	c.WaitFor(t, "the node's row in status", func() error {
		row := c.row(t, lab.NodeName)
		return contains(fmt.Sprintf("%s %s: %s", row.State, row.Reason, row.Cause), says...)
	})
}

func (c cluster) taintedNode(t *testing.T) {
	const key = "example.com/repair"
	namespace, driver := c.Namespace(t), c.WaitForDriver(t)
	evicted, staying := c.job(t, namespace, "evicted", 1), lab.Pod(namespace, "staying", "staying")
	staying.Spec.Tolerations = []corev1.Toleration{{Key: key, Operator: corev1.TolerationOpExists}}
	c.Create(t, lab.Claim(namespace, "staying", lab.Request("efa", lab.EFAClass, 1)), staying)
	c.WaitForPhase(t, evicted, corev1.PodRunning)
	c.WaitForPhase(t, staying, corev1.PodRunning)

	c.Kubectl(t, "taint", "node", lab.NodeName, key+":NoExecute")
	c.Kubectl(t, "wait", "--for=delete", "pod", evicted.Name, "--namespace", namespace, "--timeout", c.Options.Timeout.String())
	if now := c.WaitForDriver(t); now.UID != driver.UID {
		t.Errorf("the taint replaced the driver's pod with %s", now.Name)
	}

	// An administrator can still take the tolerations away. On a node without a gate, only the holder tells of devices.
	c.Kubectl(t, "label", "node", lab.NodeName, expectedLabel+"-")
	testkit.Must(t, c.Helm(t, []string{values, "node: {tolerations: []}"}))
	c.waitForRow(t, "NotReady PluginMissing", "held by "+namespace+"/staying", "does not tolerate the taint "+key)

	c.Install(t, values)
	c.DeletePods(t, staying)
	c.Kubectl(t, "taint", "node", lab.NodeName, key+"-")
	c.Kubectl(t, "label", "node", lab.NodeName, expectedLabel+"=max")
	c.waitOpen(t, lab.NodeName)
}

func (c cluster) waitLimitsOffered(t *testing.T, want int64) {
	t.Helper()
	c.WaitFor(t, fmt.Sprintf("%d cards to be on offer to limits", want), func() error {
		if offered := c.node(t, lab.NodeName).Status.Allocatable["vpc.amazonaws.com/efa"]; offered.Value() != want {
			return fmt.Errorf("%d are", offered.Value())
		}
		return nil
	})
}

func (c cluster) rulesAndClasses(t *testing.T) {
	card := deviceName(nics(t)[0])
	_, err := c.Client.ResourceV1().DeviceTaintRules().Create(t.Context(), &resourcev1.DeviceTaintRule{
		ObjectMeta: metav1.ObjectMeta{Name: "repair"},
		Spec: resourcev1.DeviceTaintRuleSpec{
			DeviceSelector: &resourcev1.DeviceTaintSelector{Pool: new(lab.NodeName), Device: &card},
			Taint:          resourcev1.DeviceTaint{Key: "example.com/repair", Effect: resourcev1.DeviceTaintEffectNoSchedule},
		},
	}, metav1.CreateOptions{})
	testkit.Must(t, err)
	c.waitNotReady(t, lab.NodeName, "DevicesTainted", "DeviceTaintRule repair: "+card)
	job := c.job(t, c.Namespace(t), "job", 4)
	c.WaitUnschedulable(t, job)
	c.waitExplained(t, job, "has 3 free of the 4 needed", "1 tainted by DeviceTaintRule repair")
	c.waitLimitsOffered(t, 3)
	c.Kubectl(t, "delete", "devicetaintrule", "repair")
	c.waitOpen(t, lab.NodeName)
	c.DeletePods(t, c.WaitForPhase(t, job, corev1.PodRunning))
	c.waitLimitsOffered(t, 4)

	c.Kubectl(t, "delete", "deviceclasses", "--all")
	c.waitForRow(t, "NotReady "+status.DeviceClassMissing)
	c.Install(t, values)
	c.waitForRow(t, "Ready DevicesReady")
}

func (c cluster) uninstall(t *testing.T) {
	c.Command(t, c.Kit.Fabricwire, "controller", "--remove-conditions", "--namespace", lab.DriverNamespace)
	if condition(c.node(t, lab.NodeName)).Status != corev1.ConditionTrue {
		t.Fatal("the condition was removed although a controller is installed")
	}
	c.Install(t, values, "controller: {enabled: false}")
	if left := condition(c.node(t, lab.NodeName)); left.Type != "" {
		t.Errorf("with the controller turned off, the node has %v", left)
	}
	c.Install(t, values)
	c.waitOpen(t, lab.NodeName)
	c.Command(t, "helm", "uninstall", lab.Release, "--namespace", lab.DriverNamespace)
	c.WaitFor(t, "the release's objects to go", func() error {
		if left := c.Kubectl(t, "get", "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,jobs,pods", "--all-namespaces",
			"--selector=app.kubernetes.io/name=fabricwire", "--output=name"); left != "" {
			return errors.New(left)
		}
		return nil
	})
	if left := condition(c.node(t, lab.NodeName)); left.Type != "" {
		t.Errorf("the node has %v", left)
	}
}

// labPatch points the plain manifest at the lab's hardware, and at a memlock limit that the lab can set.
const labPatch = `namePrefix: our-
patches:
  - target: {kind: DaemonSet}
    patch: |
      - {op: test, path: /spec/template/spec/volumes/0/name, value: sys}
      - {op: replace, path: /spec/template/spec/volumes/0/hostPath/path, value: ` + lab.HardwareRoot + `/sys}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --memlock=3Mi}
`

func (c cluster) read(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(c.Kit.Repository, name))
	testkit.Must(t, err)
	return content
}

// documented returns the block of the install page that starts with these words.
func (c cluster) documented(t *testing.T, language, start string) string {
	t.Helper()
	block := regexp.MustCompile("(?s)```" + language + "\n(" + start + ".*?)```").FindSubmatch(c.read(t, "docs/install.md"))
	if block == nil {
		t.Fatalf("the install page has no block that starts with %q", start)
	}
	return string(block[1])
}

// applyKustomization follows the install page, and also renames every object.
func (c cluster) applyKustomization(t *testing.T) {
	dir := t.TempDir()
	testkit.Must(t,
		os.WriteFile(dir+"/fabricwire.yaml", c.read(t, "deploy/fabricwire.yaml"), 0o644),
		os.WriteFile(dir+"/kustomization.yaml", []byte(c.documented(t, "", "namespace: infra")+labPatch), 0o644))
	image := regexp.MustCompile(`image: (\S+)`).FindStringSubmatch(c.Kubectl(t, "kustomize", dir))[1]
	c.Command(t, "ctr", "--namespace=k8s.io", "images", "tag", lab.DriverImage, image)
	c.Kubectl(t, "apply", "--kustomize", dir)
}

func (c cluster) kustomized(t *testing.T) {
	const namespace, name = "infra", "our-" + controller
	c.Kubectl(t, "taint", "node", lab.NodeName, gateTaint+":NoSchedule")
	// The defaults must also install where /etc is read-only and has no directory for containerd.
	dir := filepath.Dir(lab.ContainerdConfig)
	testkit.Must(t, os.RemoveAll(dir), unix.Mount("", "/etc", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	c.applyKustomization(t)
	c.waitOpen(t, lab.NodeName)
	job := lab.Pod(c.Namespace(t), "job", "job")
	c.Create(t, lab.Claim(job.Namespace, "job", lab.Request("efa", "our-"+lab.EFAClass, 2)), job)
	if nodes := c.View(t, job, "main").Nodes; len(nodes) != 2 {
		t.Errorf("the job has %v", nodes)
	}

	tryAs := func(account string, args ...string) error {
		_, err := c.Try(t, "", "kubectl", append(args, "--dry-run=server", "--as=system:serviceaccount:"+namespace+":"+account)...)
		return err
	}
	// The roles give no right to get, which kubectl would otherwise use first.
	c.Kubectl(t, "create", "clusterrole", "reader", "--verb=get", "--resource=nodes,resourceslices")
	c.Kubectl(t, "create", "clusterrolebinding", "reader", "--clusterrole=reader", "--group=system:serviceaccounts:"+namespace)
	c.Kubectl(t, "create", "clusterrolebinding", "admin", "--clusterrole=cluster-admin", "--serviceaccount="+namespace+":admin")
	c.WaitFor(t, "the policies to bind the moved accounts, and no administrator's", func() error {
		return errors.Join(
			contains(fmt.Sprint(tryAs(name, "label", "node", lab.NodeName, "a=b")), "the controller may change only"),
			contains(fmt.Sprint(tryAs("our-fabricwire-node", "delete", "resourceslices", "--all")), "the token is bound to no node"),
			tryAs("admin", "label", "node", lab.NodeName, "a=b"))
	})

	waitForReplicas := func(want int32) {
		t.Helper()
		c.WaitFor(t, fmt.Sprint(want, " ready controllers"), func() error {
			deployment, err := c.Client.AppsV1().Deployments(namespace).Get(t.Context(), name, metav1.GetOptions{})
			if err == nil && deployment.Status.ReadyReplicas != want {
				err = fmt.Errorf("there are %d", deployment.Status.ReadyReplicas)
			}
			return err
		})
	}
	waitForReplicas(2)
	c.Kubectl(t, "delete", "rolebinding", name, "--namespace", namespace)
	waitForReplicas(0)
}
