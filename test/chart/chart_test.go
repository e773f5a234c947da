// Package chart_test checks what deploy holds, as far as that needs no cluster.
package chart_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/test/lab"
)

var update = flag.Bool("update", false, "rewrite deploy/fabricwire.yaml")

const deploy = "../../deploy/"

func tool(t *testing.T, module, program string, args ...string) *exec.Cmd {
	t.Helper()
	dir, err := lab.Tool(t.Context(), module)
	if err != nil {
		t.Fatal(err)
	}
	return exec.CommandContext(t.Context(), filepath.Join(dir, program), args...)
}

func render(t *testing.T, values string, flags ...string) (string, error) {
	t.Helper()
	cmd := tool(t, "helm", "helm", append([]string{"template", "fabricwire", deploy + "helm/fabricwire",
		"--namespace=fabricwire", "--kube-version=v1.34.1-eks-1234567", "--values=testdata/image.yaml", "--values=-"}, flags...)...)
	cmd.Stdin = strings.NewReader(values)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func driverPod(t *testing.T, values string) corev1.PodTemplateSpec {
	t.Helper()
	out, err := render(t, values, "--show-only=templates/node-daemonset.yaml")
	var set appsv1.DaemonSet
	if err == nil {
		err = yaml.UnmarshalStrict([]byte(out), &set)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return set.Spec.Template
}

const manifestHead = `# Rendered from deploy/helm/fabricwire by "make generate". Do not edit.
#
# No image is published, so this file names none. Push one with "make push REPOSITORY=HOST/NAME", then:
#   sed '/image:/s|IMAGE_REPOSITORY|HOST/NAME|' deploy/fabricwire.yaml | kubectl apply -f -
apiVersion: v1
kind: Namespace
metadata:
  name: fabricwire
  labels:
    # No container is privileged, but only this level allows hostPath volumes.
    pod-security.kubernetes.io/enforce: privileged
`

func TestPlainManifestIsRenderedFromTheChart(t *testing.T) {
	const path = deploy + "fabricwire.yaml"
	out, err := render(t, "controller: {clusterWideEvents: true}", "--no-hooks")
	if err == nil && *update {
		err = os.WriteFile(path, []byte(manifestHead+out), 0o644)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if committed, err := os.ReadFile(path); err != nil || string(committed) != manifestHead+out {
		t.Errorf("%s differs from the chart; run make generate (read error: %v)", path, err)
	}
}

func TestHelmLintPasses(t *testing.T) {
	if out, err := tool(t, "helm", "helm", "lint", "--strict", "--kube-version=v1.34.0", "--values=testdata/image.yaml", deploy+"helm/fabricwire").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestDriverAsksLittleOfItsHost(t *testing.T) {
	pod := driverPod(t, "").Spec
	if pod.HostNetwork || pod.HostPID || pod.HostIPC {
		t.Error("the pod shares a namespace with the host")
	}
	want := &corev1.SecurityContext{
		RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
		Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"DAC_OVERRIDE"}},
	}
	if got := pod.Containers[0].SecurityContext; !reflect.DeepEqual(got, want) {
		t.Errorf("securityContext is %v, want %v", got, want)
	}
}

func writableHostPaths(t *testing.T, pod corev1.PodSpec) []string {
	t.Helper()
	var paths []string
	for _, mount := range pod.Containers[0].VolumeMounts {
		volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		if volume.HostPath == nil || mount.ReadOnly {
			continue
		}
		if volume.HostPath.Path != mount.MountPath {
			t.Errorf("%s is mounted at %s", volume.HostPath.Path, mount.MountPath)
		}
		paths = append(paths, mount.MountPath)
	}
	slices.Sort(paths)
	return paths
}

func TestEachHostPathIsOneValue(t *testing.T) {
	for _, c := range []struct {
		values      string
		paths, args []string
	}{
		{
			paths: []string{
				"/var/lib/kubelet/device-plugins", "/var/lib/kubelet/plugins/fabricwire.io", "/var/lib/kubelet/plugins_registry",
				"/var/run/cdi", "/var/run/nri",
			},
			args: []string{"--api=both"},
		},
		{
			values: `{api: dra, driverName: dra.net, paths: {kubelet: "/k0s: #1/", cdi: /etc/cdi, nriSocket: /run/k0s/nri.sock}}`,
			paths:  []string{"/etc/cdi", "/k0s: #1/plugins/dra.net", "/k0s: #1/plugins_registry", "/run/k0s", "/var/lib/kubelet/device-plugins"},
			args:   []string{"--kubelet-dir=/k0s: #1", "--cdi-dir=/etc/cdi", "--nri-socket=/run/k0s/nri.sock", "--driver-name=dra.net"},
		},
		{
			values: `{api: device-plugin, paths: {devicePlugins: /plugins/}, deviceClasses: {efa: {config: {memlock: 1048576}}, rdma: {extendedResourceName: ""}}}`,
			paths:  []string{"/plugins", "/var/lib/kubelet/plugins/fabricwire.io", "/var/lib/kubelet/plugins_registry", "/var/run/cdi", "/var/run/nri"},
			args: []string{"--api=device-plugin", "--device-plugin-dir=/plugins", "--resources=efa=vpc.amazonaws.com/efa",
				`--resource-config=efa={"apiVersion":"fabricwire.io/v1alpha1","kind":"DeviceConfig","memlock":"1048576"}`},
		},
		{
			values: `{api: dra, memlock: 68719476736, memlockHook: false, paths: {nriSocket: ""}}`,
			paths:  []string{"/var/lib/kubelet/device-plugins", "/var/lib/kubelet/plugins/fabricwire.io", "/var/lib/kubelet/plugins_registry", "/var/run/cdi"},
			args:   []string{"--nri-socket=", "--memlock=68719476736", "--memlock-hook=false"},
		},
	} {
		pod := driverPod(t, c.values).Spec
		if got := writableHostPaths(t, pod); !slices.Equal(got, c.paths) {
			t.Errorf("with %s the driver may write to %q, want %q", c.values, got, c.paths)
		}
		flags := pod.Containers[0].Args
		for _, twin := range pod.Containers[0].Env {
			flags = append(flags, "--"+strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(twin.Name, "FABRICWIRE_"), "_", "-"))+"="+twin.Value)
		}
		for _, arg := range c.args {
			if !slices.Contains(flags, arg) {
				t.Errorf("with %s, %q is not among %q", c.values, arg, flags)
			}
		}
	}
}

func TestSecurityContextIsReplacedWhole(t *testing.T) {
	got := driverPod(t, "node: {securityContext: {runAsUser: 1000}}").Spec.Containers[0].SecurityContext
	if want := (&corev1.SecurityContext{RunAsUser: new(int64(1000))}); !reflect.DeepEqual(got, want) {
		t.Errorf("securityContext is %v, want %v", got, want)
	}
}

func TestChangedProfilesRestartTheDriver(t *testing.T) {
	before, after := driverPod(t, ""), driverPod(t, "mountProfiles: {a: {mounts: [{hostPath: /opt/a}]}}")
	if reflect.DeepEqual(before, after) {
		t.Error("the pod template is the same")
	}
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for values, want := range map[string]string{
		`memlok: 1Mi`:               "memlok",
		`memlock: lots`:             "/memlock",
		`fullnameOverride: Our_EFA`: "/fullnameOverride",
		`fullnameOverride: ` + strings.Repeat("a", 51):           "/fullnameOverride",
		`commonLabels: {cost: 12}`:                               "/commonLabels/cost",
		`commonLabels: {app.kubernetes.io/name: ours}`:           "commonLabels may not set app.kubernetes.io/name",
		`controller: {podDisruptionBudget: {maxUnavailable: 0}}`: "/maxUnavailable",
		`deviceClasses: {efa: {extendedResourceName: rdma/hca}}`: "same extendedResourceName",
		`api: all`: "/api",
		`{api: device-plugin, ` + noResourceNames + `}`: "nothing to offer",
		`inject: both`:                                              "/inject",
		`paths: {kubelet: var/lib}`:                                 "/paths/kubelet",
		`{inject: nri, paths: {nriSocket: ""}}`:                     "paths.nriSocket",
		`mountProfiles: {a: {mounts: [{}]}}`:                        "hostPath",
		`deviceClasses: {umad: {enabled: true}}`:                    "deviceClasses.umad.namespaces",
		`deviceClasses: {rdma: {config: {umad: true}}}`:             "umad",
		`deviceClasses: {efa: {config: {mountProfiles: [absent]}}}`: `"absent"`,
		`node: {runAsRoot: true, securityContext: {runAsUser: 1}}`:  "node.runAsRoot",
	} {
		if out, err := render(t, values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: want an error with %s, got %v: %.300s", values, want, err, out)
		}
	}
}

func TestDriverToleratesEveryTaint(t *testing.T) {
	got := driverPod(t, "").Spec.Tolerations
	if !slices.Contains(got, corev1.Toleration{Operator: corev1.TolerationOpExists}) {
		t.Errorf("its tolerations are %v", got)
	}
}

func TestAffinityCanBeTurnedOff(t *testing.T) {
	if affinity := driverPod(t, "node: {affinity: null}").Spec.Affinity; affinity != nil {
		t.Errorf("the pod still has %v", affinity)
	}
}

func TestValuesInTheInstallPageRender(t *testing.T) {
	page, err := os.ReadFile("../../docs/install.md")
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1)
	if err != nil || len(blocks) == 0 {
		t.Fatalf("the page shows no values (read error: %v)", err)
	}
	for _, block := range blocks {
		if out, err := render(t, string(block[1])); err != nil {
			t.Errorf("%s: %s", block[1], out)
		}
	}
}
