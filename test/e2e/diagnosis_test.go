package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/finding/findingtest"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// diagnosis runs doctor, capture, check and the metrics as a user would.
func (c *cluster) diagnosis(t *testing.T) {
	t.Run("only a scrape with the token names the holder", c.scrapeNamesHolder)
	t.Run("doctor through exec, and its capture", c.doctorThroughExec)
	t.Run("doctor under kubectl debug", c.doctorUnderDebug)
	t.Run("check", c.checkInPods)
}

// outcome is the JSON of doctor or check.
type outcome struct {
	Findings []finding.Finding
	Nodes    []struct {
		Path, Errno       string
		Granted, Openable bool
	}
}

func parseOutcome(t *testing.T, output string) (o outcome) {
	t.Helper()
	if err := json.NewDecoder(strings.NewReader(output)).Decode(&o); err != nil {
		t.Fatalf("%v in %q", err, output)
	}
	return o
}

// expect wants exactly these codes, apart from findings that mention one of the subjects in ignore.
func (o outcome) expect(t *testing.T, codes string, ignore ...string) {
	t.Helper()
	var got []string
	for _, f := range o.Findings {
		if !slices.ContainsFunc(ignore, func(subject string) bool { return strings.Contains(f.Message, subject) }) {
			got = append(got, f.Code)
		}
	}
	if strings.Join(got, " ") != codes {
		t.Errorf("want %q, got:\n%s", codes, findingtest.List(o.Findings))
	}
}

// unsimulated are the subjects on which the lab's host has nothing to say.
var unsimulated = []string{"huge pages", "peer memory", "SELinux"}

func (c *cluster) doctorThroughExec(t *testing.T) {
	driver := c.WaitForDriver(t)
	doctor := []string{"fabricwire", "doctor", "--expect=max", "--output=json"}
	sound, err := c.Exec(t, driver, lab.DriverContainer, doctor...)
	parseOutcome(t, sound).expect(t, "", append(unsimulated, "cloud-init-output.log is not there")...)
	testkit.Must(t, err)

	// Only the driver's capability opens this log.
	const log = "/var/log/cloud-init-output.log"
	testkit.Must(t, os.WriteFile(log, []byte("+ TOKEN=hunter2\nNo space left on device\nError: failed to install EFA packages, exiting\n"), 0o600))
	t.Cleanup(func() { testkit.Must(t, os.Remove(log)) })
	// Only a new pod copies it.
	c.DeletePods(t, driver)
	driver = c.WaitForDriver(t)
	spec := filepath.Join(lab.CDIDir, "standalone.json")
	testkit.Must(t, os.WriteFile(spec, []byte(`{"cdiVersion":"0.5.0","kind":"fabricwire.io/device","devices":[{"name":"all","containerEdits":{"deviceNodes":[{"path":"/dev/infiniband/uverbs99"}]}}]}`), 0o600))
	t.Cleanup(func() { testkit.Must(t, os.Remove(spec)) })
	closeRival := listenAsRival(t)

	live, err := c.Exec(t, driver, lab.DriverContainer, doctor...)
	parseOutcome(t, live).expect(t, "efa-installer-failed stale-cdi-spec second-allocator", unsimulated...)
	if err == nil {
		t.Error("doctor succeeded")
	}
	archive, err := c.Exec(t, driver, lab.DriverContainer, "fabricwire", "capture", "--expect=max")
	testkit.Must(t, err)
	closeRival()
	after, _ := c.Exec(t, driver, lab.DriverContainer, doctor...)
	parseOutcome(t, after).expect(t, "efa-installer-failed stale-cdi-spec", unsimulated...)

	// The replay runs as nobody, who cannot reach the test's own directories.
	const dir = "/opt/replay"
	testkit.Must(t, os.MkdirAll(dir, 0o755))
	t.Cleanup(func() { testkit.Must(t, os.RemoveAll(dir)) })
	_, err = c.Try(t, archive, "tar", "xzf", "-", "-C", dir)
	testkit.Must(t, err)
	c.Command(t, c.Kit.Fabricwire, "check", "--install", dir)
	replay := exec.CommandContext(t.Context(), dir+"/fabricwire", "doctor", "--root", dir+"/fabricwire-capture", "--output=json")
	replay.Dir, replay.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if replayed, err := replay.CombinedOutput(); string(replayed) != live {
		t.Errorf("the node gave\n%s\nand its capture (%v)\n%s", live, err, replayed)
	}
}

// listenAsRival stands in for AWS's device plugin. Its socket file stays when it is closed.
func listenAsRival(t *testing.T) (closeRival func()) {
	t.Helper()
	const socket = "/var/lib/kubelet/device-plugins/aws-efa-device-plugin.sock"
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	testkit.Must(t, err)
	listener.SetUnlinkOnClose(false)
	t.Cleanup(func() { _, _ = listener.Close(), os.Remove(socket) })
	return func() { testkit.Must(t, listener.Close()) }
}

func (c *cluster) doctorUnderDebug(t *testing.T) {
	ns := c.PrivilegedNamespace(t)
	listenAsRival(t)
	// The node's root has the real sysfs, not the simulated one.
	c.Kubectl(t, "debug", "-n", ns, "node/"+lab.NodeName, "--profile=general", "--image="+lab.DriverImage, "--",
		"fabricwire", "doctor", "--root", "/host", "--checks=runtime", "--output=json")
	pods, err := c.Client.CoreV1().Pods(ns).List(t.Context(), metav1.ListOptions{})
	testkit.Must(t, err)
	pod := c.WaitForPhase(t, &pods.Items[0], corev1.PodFailed)
	o := parseOutcome(t, c.Logs(t, pod, pod.Spec.Containers[0].Name))
	// Specs that the last test's pods left are stale against that sysfs.
	o.expect(t, "not-checked second-allocator", "CDI spec is out of date")
	if !strings.Contains(o.Findings[0].Message, "the driver listens") {
		t.Errorf("the driver was not found: %+v", o.Findings[0])
	}
}

// installPodMonitor applies the documented file, and returns the token that Prometheus would take from it.
func (c *cluster) installPodMonitor(t *testing.T) (token string) {
	t.Helper()
	manifest, err := os.ReadFile(filepath.Join(c.Kit.Repository, "deploy/monitoring/podmonitor.yaml"))
	testkit.Must(t, err)
	// The lab has no Prometheus Operator, and so cannot store the last object.
	credentials, monitor, _ := strings.Cut(string(manifest), "---\napiVersion: monitoring.coreos.com")
	c.Apply(t, "", credentials)
	named := regexp.MustCompile(`credentials: \{name: (\S+), key: (\S+)\}`).FindStringSubmatch(monitor)
	c.WaitFor(t, "Kubernetes to fill the Secret", func() error {
		secret, err := c.Client.CoreV1().Secrets(lab.DriverNamespace).Get(t.Context(), named[1], metav1.GetOptions{})
		if err != nil {
			return err
		}
		if token = string(secret.Data[named[2]]); token == "" {
			return errors.New("it has no token")
		}
		return nil
	})
	return token
}

func (c *cluster) scrape(t *testing.T, driver *corev1.Pod, token string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+driver.Status.PodIP+":9464/metrics", nil)
	testkit.Must(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	testkit.Must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return string(page)
}

func (c *cluster) waitForMetrics(t *testing.T, driver *corev1.Pod, token string, patterns ...string) {
	t.Helper()
	c.WaitFor(t, "the metrics", func() error {
		page := c.scrape(t, driver, token)
		for _, pattern := range patterns {
			if !regexp.MustCompile(`(?m)^fabricwire_` + pattern + `$`).MatchString(page) {
				name, _, _ := strings.Cut(strings.Fields(pattern)[0], "{")
				return fmt.Errorf("no %s among %q", pattern, regexp.MustCompile(`(?m)^fabricwire_`+name+`\b.*`).FindAllString(page, -1))
			}
		}
		return nil
	})
}

func (c *cluster) scrapeNamesHolder(t *testing.T) {
	ns, nic, driver := c.Namespace(t), c.machine.NICs[16], c.WaitForDriver(t)
	token := c.installPodMonitor(t)
	// Any change to the pod brings forward the kubelet's next look at its Secrets.
	c.Kubectl(t, "annotate", "pod", driver.Name, "--namespace", driver.Namespace, "example.com/changed=true")
	testkit.Must(t, os.WriteFile(filepath.Join(lab.HardwareRoot, nic.SysPath(), "ports/1/hw_counters/tx_bytes"), []byte("4242\n"), 0o644))
	sent := func(namespace, pod string) string {
		return fmt.Sprintf(`port_transmit_bytes_total{device=%q,holder_namespace=%q,holder_pod=%q,port="1",type="efa"} 4242`, deviceName(nic), namespace, pod)
	}
	first, second, refused := c.hold(t, ns, "first", 1, at(nic)), lab.Pod(ns, "second", "first"), lab.Pod(ns, "refused", "refused")
	c.Create(t, lab.Configure(efas(ns, "refused", 1, "!("+at(nic)+")"), `"memlock": "lots"`), refused)
	c.waitForMetrics(t, driver, token, sent(ns, "first"), "ready 1", "nri_connected 1", `devices{state="allocated",type="efa"} 1`,
		`prepare_duration_seconds_count [1-9]\d*`, `prepare_errors_total [1-9]\d*`, `nri_duration_seconds_count [1-9]\d*`)
	for _, other := range []string{"", "of-another-service"} {
		c.waitForMetrics(t, driver, other, sent("", ""), "holders_named 0", `devices{state="allocated",type="efa"} 1`)
		if page := c.scrape(t, driver, other); strings.Contains(page, ns) || strings.Contains(page, `"first"`) {
			t.Errorf("a scrape with the token %q learns the holder:\n%s", other, page)
		}
	}

	// The kubelet does not prepare a claim again for a pod that joins it.
	c.Create(t, second)
	c.waitForMetrics(t, driver, token, sent("", ""), `device_holder{claim="first",.*holder_pod="first".* 1`, `device_holder{claim="first",.*holder_pod="second".* 1`)
	c.DeletePods(t, first, refused)
	c.waitForMetrics(t, driver, token, sent(ns, "second"))
	c.DeletePods(t, second)
	c.waitForMetrics(t, driver, token, sent("", ""), `devices{state="allocated",type="efa"} 0`, `unprepare_duration_seconds_count [1-9]\d*`)
}
