package compat

import (
	"fmt"
	"os"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// confined checks limits that only a running driver pod shows.
func confined(t *testing.T, l *lab.Lab) {
	pod := l.WaitForDriver(t)

	mounts, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", l.PID(t, pod, lab.DriverContainer)))
	testkit.Must(t, err)
	below := 0
	for line := range strings.Lines(string(mounts)) {
		fields := strings.Fields(line)
		path, options := fields[4], fields[5]
		if strings.HasPrefix(path, "/host/dev/") {
			below++
		}
		if strings.HasPrefix(path, "/host/") && !strings.HasPrefix(options, "ro") {
			t.Errorf("the driver may write to %s", path)
		}
	}
	if below == 0 {
		t.Errorf("nothing is mounted below the host's /dev, so this shows nothing:\n%s", mounts)
	}

	config, err := clientcmd.BuildConfigFromFlags("", l.KubeconfigFor(t, lab.DriverNamespace, pod.Spec.ServiceAccountName,
		"--bound-object-kind=Pod", "--bound-object-name="+pod.Name))
	testkit.Must(t, err)
	slice := &resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: "other-pool"},
		Spec: resourceapi.ResourceSliceSpec{
			NodeName: new(lab.NodeName), Driver: "fabricwire.io", Pool: resourceapi.ResourcePool{Name: "other-node", ResourceSliceCount: 1},
		},
	}
	l.WaitForLine(t, func() string {
		_, err := kubernetes.NewForConfigOrDie(config).ResourceV1().ResourceSlices().Create(t.Context(), slice, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return fmt.Sprint(err)
	}, "may publish only the pool of that name")
}
