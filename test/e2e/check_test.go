package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/testkit/elftest"
	"github.com/fabricwire/fabricwire/test/lab"
)

const (
	jobImage = "lab.invalid/job:whole"
	// bareJobImage has no libefa.
	bareJobImage = "lab.invalid/job:bare"
)

// loadJobImages makes images that have never heard of fabricwire.
func (c *cluster) loadJobImages(t *testing.T) {
	t.Helper()
	onDisk := func(content []byte) lab.File {
		name := filepath.Join(t.TempDir(), "file")
		testkit.Must(t, os.WriteFile(name, content, 0o600))
		return lab.File{Source: name}
	}
	verbs := elftest.Library{Soname: "libibverbs.so.1", Texts: []string{"lib%s-rdmav34.so"}}
	fabric := elftest.Library{Soname: "libfabric.so.1", Texts: []string{"efadv_query_device", "use_huge_page"}}
	files := map[string]lab.File{
		"/bin/sh":                      {Source: c.Kit.Busybox},
		"/usr/bin/fi_info":             onDisk([]byte("#!/bin/sh\necho the job ran with $*\n")),
		"/etc/libibverbs.d/efa.driver": onDisk([]byte("driver efa\n")),
		"/usr/lib/libibverbs.so.1":     onDisk(verbs.Build(t)),
		"/usr/lib64/libfabric.so.1":    onDisk(fabric.Build(t)),
	}
	c.LoadImage(t, lab.Image{Names: []string{bareJobImage}, Files: files})
	files["/usr/lib/libefa-rdmav34.so"] = onDisk(elftest.Library{Soname: "libefa.so.1", Needs: []elftest.Library{verbs}}.Build(t))
	c.LoadImage(t, lab.Image{Names: []string{jobImage}, Files: files})
}

// renumber gives a NIC's node other numbers, and waits until the driver serves them.
func (c *cluster) renumber(t *testing.T, nic simulate.NIC, major, minor uint32) {
	t.Helper()
	name := fmt.Sprint("uverbs", nic.Verbs)
	testkit.Must(t, os.Remove("/dev/infiniband/"+name))
	c.WaitForDevices(t, len(c.machine.NICs)-1)
	testkit.Must(t, os.WriteFile(lab.HardwareRoot+"/sys/class/infiniband_verbs/"+name+"/dev", fmt.Appendf(nil, "%d:%d\n", major, minor), 0o644))
	testkit.Must(t, unix.Mknod("/dev/infiniband/"+name, unix.S_IFCHR|0o666, int(unix.Mkdev(major, minor))))
	c.WaitForDevices(t, len(c.machine.NICs))
}

// checkExample returns an example's pod, fitted to a node with simulated sysfs, no
// huge pages and little memlock, and using the claim that is named.
func (c *cluster) checkExample(t *testing.T, namespace, example, name, claim, image string) *corev1.Pod {
	t.Helper()
	manifest, err := os.ReadFile(filepath.Join(c.Kit.Repository, "deploy/examples", example+".yaml"))
	testkit.Must(t, err)
	_, document, _ := strings.Cut(string(manifest), "\n---\n")
	pod := &corev1.Pod{}
	testkit.Must(t, yaml.UnmarshalStrict([]byte(document), pod))
	pod.Namespace, pod.Name = namespace, name
	pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "efa", ResourceClaimName: &claim}}
	for _, volume := range pod.Spec.Volumes {
		if volume.Image != nil {
			volume.Image.Reference = lab.DriverImage
		}
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			container := &containers[i]
			if container.Image = lab.DriverImage; container.Name == "job" {
				container.Image = image
			}
			delete(container.Resources.Limits, "hugepages-2Mi")
			container.Env = []corev1.EnvVar{{Name: "FABRICWIRE_MIN_MEMLOCK", Value: fmt.Sprint(memlock)}, {Name: "FABRICWIRE_OUTPUT", Value: "json"}}
			// The host may have free huge pages, which the container may not use.
			container.Env = append(container.Env, corev1.EnvVar{Name: "FI_EFA_USE_HUGE_PAGE", Value: "0"})
		}
	}
	for _, dir := range []string{"class", "bus", "devices"} {
		mountHostPath(pod, lab.HardwareRoot+"/sys/"+dir, "/sys/"+dir)
	}
	return pod
}

func mountHostPath(pod *corev1.Pod, from, to string) {
	name := filepath.Base(to)
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: from}}})
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			containers[i].VolumeMounts = append(containers[i].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: to, ReadOnly: true})
		}
	}
}

func (c *cluster) checkInPods(t *testing.T) {
	examples := []string{"check-init-container", "check-copied", "check-image-volume"}
	restricted := c.Namespace(t)
	for _, example := range examples {
		c.Kubectl(t, "create", "--dry-run=server", "-n", restricted, "-f", filepath.Join(c.Kit.Repository, "deploy/examples", example+".yaml"))
	}
	// No driver is behind a simulated node, so one takes the numbers of /dev/zero in order to open.
	working, dead := c.machine.NICs[17], c.machine.NICs[18]
	c.renumber(t, working, 1, 5)
	defer c.renumber(t, working, 231, 192+17)
	c.loadJobImages(t)

	ns := c.PrivilegedNamespace(t)
	c.Create(t, efas(ns, "working", 1, at(working)), efas(ns, "dead", 1, at(dead)))
	var sound []*corev1.Pod
	for _, example := range examples {
		sound = append(sound, c.checkExample(t, ns, example, example, "working", jobImage))
	}
	noDriver := c.checkExample(t, ns, "check-init-container", "no-driver", "dead", jobImage)
	noProvider := c.checkExample(t, ns, "check-copied", "no-provider", "working", bareJobImage)
	noProvider.Spec.Containers[0].Env = noProvider.Spec.Containers[0].Env[1:]
	hostPath := c.checkExample(t, ns, "check-init-container", "host-path", "working", jobImage)
	mountHostPath(hostPath, "/dev/infiniband/uverbs3", "/dev/infiniband/uverbs3")
	all := append(slices.Clone(sound), noDriver, noProvider, hostPath)
	for _, pod := range all {
		c.Create(t, pod)
	}

	ended := func(pod *corev1.Pod, want corev1.PodPhase) {
		t.Helper()
		now := c.WaitForPod(t, pod, "to end", func(p *corev1.Pod) bool {
			return p.Status.Phase == corev1.PodFailed || p.Status.Phase == corev1.PodSucceeded
		})
		if log := c.Logs(t, pod, "job"); now.Status.Phase != want || strings.Contains(log, "the job ran with -p efa") != (want == corev1.PodSucceeded) {
			t.Fatalf("%s is %s, and its job said %q", pod.Name, now.Status.Phase, log)
		}
	}
	report := func(pod *corev1.Pod, container string) outcome {
		t.Helper()
		// The log mixes the job's standard output with check's standard error.
		return parseOutcome(t, strings.Replace(c.Logs(t, pod, container), "the job ran with -p efa\n", "", 1))
	}
	for i, pod := range sound {
		ended(pod, corev1.PodSucceeded)
		container, codes := "job", ""
		if i == 0 {
			container, codes = "check", "not-checked" // the libraries
		}
		o := report(pod, container)
		o.expect(t, codes, "huge")
		if len(o.Nodes) != 1 || !o.Nodes[0].Granted || !o.Nodes[0].Openable {
			t.Errorf("%s has the nodes %+v", pod.Name, o.Nodes)
		}
	}

	ended(noDriver, corev1.PodFailed)
	o := report(noDriver, "check")
	o.expect(t, "node-not-openable too-few-devices", "huge", "libraries")
	if o.Nodes[0].Errno != "ENXIO" {
		t.Errorf("a node with no driver gives %+v", o.Nodes)
	}
	ended(hostPath, corev1.PodFailed)
	o = report(hostPath, "check")
	o.expect(t, "node-not-openable foreign-nodes", "huge", "libraries")
	if foreign := o.Nodes[0]; foreign.Path != "/dev/infiniband/uverbs3" || foreign.Granted || foreign.Errno != "EPERM" {
		t.Errorf("a node from a hostPath gives %+v", o.Nodes)
	}
	ended(noProvider, corev1.PodFailed)
	o = report(noProvider, "job")
	o.expect(t, "memlock-low provider-missing", "huge")
	if len(o.Findings) == 0 || !strings.Contains(o.Findings[0].Message, "3Mi") {
		t.Errorf("the class's memlock was not seen: %+v", o.Findings)
	}
	c.DeletePods(t, all...)
}
