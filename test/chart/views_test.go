package chart_test

import (
	"reflect"
	"regexp"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// hostPaths returns what the containers mount of the host, each as "path type".
func hostPaths(pod corev1.PodSpec, containers []corev1.Container) (paths []string) {
	for _, container := range containers {
		for _, mount := range container.VolumeMounts {
			volume := pod.Volumes[slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
			if host := volume.HostPath; host != nil {
				paths = append(paths, host.Path+" "+string(*host.Type))
			}
		}
	}
	return paths
}

func TestOnlyTheInitContainerSeesLogsAndConfiguration(t *testing.T) {
	always := []string{"/sys Directory", "/etc Directory", "/var/log Directory"}
	for values, want := range map[string][]string{
		"":                            always,
		"hostViews: {enabled: false}": nil,
		// helm upgrade --reuse-values keeps these earlier defaults.
		"hostViews: {files: [/var/log/cloud-init-output.log], directories: [/etc/containerd]}": always,
		"hostViews: {files: [/opt/c.toml], directories: [/etcetera/]}":                         append(always, "/etcetera DirectoryOrCreate", "/opt/c.toml FileOrCreate"),
	} {
		pod := driverPod(t, values).Spec
		if got := hostPaths(pod, pod.InitContainers); !slices.Equal(got, want) {
			t.Errorf("with %q the init container sees %q, want %q", values, got, want)
		}
		if got := hostPaths(pod, pod.Containers); slices.ContainsFunc(got, regexp.MustCompile(`^/(etc|var/log|opt)`).MatchString) {
			t.Errorf("with %q the driver sees %q", values, got)
		}
		for _, init := range pod.InitContainers {
			if init.RestartPolicy != nil || !reflect.DeepEqual(init.SecurityContext, pod.Containers[0].SecurityContext) {
				t.Errorf("with %q the init container keeps running, or has other rights than the driver: %v", values, init)
			}
			if slices.Contains(init.Args, "--runtime-config=/opt/c.toml") != slices.Contains(want, "/opt/c.toml FileOrCreate") {
				t.Errorf("with %q the init container has the arguments %q", values, init.Args)
			}
		}
	}
}

func TestTheHostsMountsAreShownOnlyForTheHook(t *testing.T) {
	// helm upgrade --reuse-values leaves the value unset.
	for values, want := range map[string]bool{"": true, "memlockHook: null": true, "memlockHook: false": false} {
		pod := driverPod(t, values).Spec
		mounted := slices.Contains(hostPaths(pod, pod.Containers), "/proc/1/mountinfo File")
		if off := slices.Contains(pod.Containers[0].Args, "--memlock-hook=false"); mounted != want || off == want {
			t.Errorf("with %q the host's mounts are shown: %v; the hook is off: %v", values, mounted, off)
		}
	}
}
