package readiness

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/node/report"
)

func TestJudge(t *testing.T) {
	now := time.Now()
	expect := func(value string) NodeSummary { return NodeSummary{UID: "new", Expected: value, Labelled: true} }
	devices := func(healthy int, faults ...Fault) []Slice {
		return []Slice{{Origin: api.Origin{Owner: "new", Generation: 2, Siblings: 1}, Healthy: healthy, Faults: faults}}
	}
	reported := func(code string, age time.Duration) report.Report {
		return report.Report{Code: code, Message: "so says the node", Fix: "mend " + code, Renewed: now.Add(-age)}
	}
	running := []Plugin{{Name: "p", Started: now.Add(-time.Hour)}}
	readyUnder := func(mode api.Mode) []Plugin {
		return []Plugin{PluginOf(&corev1.Pod{
			Spec: corev1.PodSpec{Containers: []corev1.Container{{Env: []corev1.EnvVar{{Name: "FABRICWIRE_API", Value: string(mode)}}}}},
			Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
				Ready: true, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(now)}},
			}}},
		})}
	}
	gate := []corev1.Taint{{Key: api.GateTaint, Effect: corev1.TaintEffectNoSchedule}}
	unknown := func(kubelet string, capacity int) NodeSummary {
		node := Driver{}.NodeOf(&corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: kubelet}}})
		node.UID, node.Labelled, node.Expected, node.InstanceType, node.Capacity = "new", true, "max", "p99.large", capacity
		return node
	}
	one, four := expect("1"), expect("4")
	for _, c := range []struct {
		name    string
		facts   Facts
		reason  string
		says    string
		passing bool
	}{
		{"one device is enough without the label", Facts{Node: NodeSummary{UID: "new", Taints: gate}, Slices: devices(1)}, DevicesReady, "1 healthy device, 1 expected", false},
		{"none is not", Facts{Node: NodeSummary{UID: "new", Taints: gate}, Slices: devices(0)}, NoDevices, "launch the node with EFA", false},
		{"a label of 0 needs no plugin", Facts{Node: expect("0")}, DevicesReady, "0 expected", false},
		{"too few", Facts{Node: four, Slices: devices(3)}, TooFewDevices, "only 3 of 4", false},
		{"a tainted device does not count", Facts{Node: four, Slices: devices(3, Fault{"pci-1", "port-down"})}, UnhealthyDevices, "port-down: pci-1", false},
		{"a spare may fail", Facts{Node: one, Slices: devices(1, Fault{"pci-1", "port-down"})}, DevicesReady, "port-down: pci-1", false},
		{"max", Facts{Node: NodeSummary{UID: "new", Labelled: true, Expected: "max", InstanceType: "p5.48xlarge"}, Slices: devices(31)}, TooFewDevices, "31 of 32", false},
		{"max of an unknown type", Facts{Node: unknown("v1.36.0", 0), Slices: devices(8)}, DevicesReady, "8 healthy devices, 8 expected", false},
		{"unknown type, no card", Facts{Node: unknown("v1.34.1", 0), Slices: devices(0)}, NoDevices, "1 expected", false},
		{"unknown type, a function without a driver", Facts{Node: unknown("v1.36.0", 0), Slices: devices(7, Fault{"pci-1", "driver-not-bound"})}, UnhealthyDevices, "8 expected", false},
		{"unknown type, a fault that only capacity shows", Facts{Node: unknown("v1.34.1", 8), Slices: devices(7)}, TooFewDevices, "7 of 8", false},
		{"unknown type, no capacity yet", Facts{Node: unknown("v1.35.2-eks-1", 0), Slices: devices(7)}, InvalidExpectation, "p99.large", true},
		{"unknown type, faults cannot show", Facts{Node: unknown("v1.34.1", 7), Slices: devices(7), Plugins: readyUnder(api.DRA)}, InvalidExpectation, "p99.large", false},
		{"max without a type", Facts{Node: expect("max"), Slices: devices(8)}, InvalidExpectation, "node.kubernetes.io/instance-type", false},
		{"a word", Facts{Node: expect("all"), Slices: devices(8)}, InvalidExpectation, `"all"`, false},
		{"an empty label", Facts{Node: expect(""), Slices: devices(8)}, InvalidExpectation, `""`, false},
		{"an old generation", Facts{Node: four, Slices: append(devices(1), Slice{Origin: api.Origin{Generation: 1, Siblings: 1}, Healthy: 4})}, TooFewDevices, "1 of 4", false},
		{"half a pool", Facts{Node: four, Slices: []Slice{{Origin: api.Origin{Siblings: 2}, Healthy: 128}}}, NothingPublished, "only some", true},
		{"an earlier machine's slice", Facts{Node: one, Slices: []Slice{{Origin: api.Origin{Owner: "old", Siblings: 1}, Healthy: 4}}, Plugins: running}, NothingPublished, "published nothing", true},
		{"device plugin", Facts{Node: NodeSummary{Labelled: true, Expected: "4", Capacity: 4, Allocatable: 4}}, DevicesReady, "4 healthy", false},
		{"device plugin, one lost", Facts{Node: NodeSummary{Labelled: true, Expected: "4", Capacity: 4, Allocatable: 3}}, UnhealthyDevices, "1 unhealthy device", false},
		{"device plugin, no devices", Facts{Node: one, Plugins: readyUnder(api.DevicePlugin)}, NoDevices, "launch the node with EFA", true},
		{"a DRA plugin without a slice", Facts{Node: one, Plugins: readyUnder(api.DRA)}, NothingPublished, "published nothing", true},
		{"device plugin, restarting", Facts{Node: NodeSummary{Capacity: 4}, Plugins: running}, UnhealthyDevices, "4 unhealthy", true},
		{"another plugin's resource beside our slice", Facts{Node: NodeSummary{UID: "new", Capacity: 4, Allocatable: 4}, Slices: devices(0), Plugins: readyUnder(api.DRA)}, NoDevices, "", false},
		{"the node waits for its CNI", Facts{Node: NodeSummary{Taints: gate, Down: "cni plugin not initialized"}}, NodeNotReady, "let the CNI's pods tolerate", false},
		{"starting", Facts{Node: one, Plugins: []Plugin{{Name: "p"}}}, PluginStarting, "", true},
		{"its init container runs", Facts{Node: one, Plugins: []Plugin{PluginOf(&corev1.Pod{Status: corev1.PodStatus{InitContainerStatuses: []corev1.ContainerStatus{{
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(now)}},
		}}}})}}, PluginStarting, "has not started yet", true},
		{"stuck on a volume", Facts{Node: one, Plugins: []Plugin{{Name: "p", UID: "warned"}}}, PluginFailing, "the newer warning", false},
		{"a bad new pod beside a good old one", Facts{Node: four, Slices: devices(3), Plugins: append([]Plugin{{Name: "a", Trouble: "x"}}, running...)}, TooFewDevices, "", false},
		{"no DaemonSet", Facts{Node: one}, PluginMissing, "install", true},
		{"not allowed to look", Facts{Node: one, Blind: true}, NothingPublished, "not checked", true},
		{"an untolerated taint", Facts{Node: NodeSummary{Taints: gate}, DaemonSets: []DaemonSet{{}}}, PluginMissing, "does not tolerate the taint " + api.GateTaint, true},
		{"pods refused", Facts{Node: one, DaemonSets: []DaemonSet{{UID: "warned", Short: true}}}, PluginMissing, "cannot create pods: the newer", true},
		{"pods refused once", Facts{Node: one, DaemonSets: []DaemonSet{{UID: "warned", NodeSelector: "efa=true"}}}, PluginMissing, "wants nodes with efa=true", true},
		{"the deepest report gives reason and fix", Facts{Node: one, Slices: devices(0), Plugins: running,
			Reports: []report.Report{reported("a-code", 0), reported("driver-not-bound", 0), reported("efa-installer-failed", 0)}}, "EFAInstallerFailed", "Fix: mend efa-installer-failed", false},
		{"a report cannot close a node", Facts{Node: one, Slices: devices(1), Reports: []report.Report{reported("port-down", 0)}}, DevicesReady, "so says the node", false},
		{"an expired report", Facts{Node: one, Slices: devices(0), Reports: []report.Report{reported("port-down", 20*time.Minute)}}, NoDevices, "", false},
		{"a report from before the reboot", Facts{Node: one, Slices: devices(0), Plugins: []Plugin{{Started: now}}, Reports: []report.Report{reported("port-down", time.Minute)}}, NoDevices, "", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.facts.Warnings = func(uid types.UID) []Warning {
				if uid != "warned" {
					return nil
				}
				return []Warning{{uid, "the newer warning", now}, {uid, "the older warning", now.Add(-time.Minute)}}
			}
			v := Judge(c.facts, now)
			if v.Reason != c.reason || v.Ready != (c.reason == DevicesReady) || v.Passing != c.passing || !strings.Contains(v.Message(), c.says) {
				t.Errorf("got %+v\n%s", v, v.Message())
			}
		})
	}
}

func TestBackOffLoopIsQuotedTheSameInEveryPhase(t *testing.T) {
	waiting := func(reason, message string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	}
	ended := func(log string) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: log}}
	}
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
	const fatal = "fabricwire: bind: permission denied\n"
	for want, phases := range map[string][]corev1.ContainerStatus{
		"it exited with status 1: bind: permission denied": {
			{State: ended("I0102 10:00:00.1 1 a.go:1] starting\r\n" + fatal)},
			{State: waiting("CrashLoopBackOff", "back-off 10s"), LastTerminationState: ended(fatal + "\n")},
			{State: running, LastTerminationState: ended("E0102 10:00:09.5       1 a.go:1] bind: permission denied")},
		},
		"it exited with status 1: panic: oops": {{State: ended("panic: oops\n\ngoroutine 1:\nmain.go:1")}},
		"its image cannot be pulled: not found": {
			{State: waiting("ErrImagePull", "not found")},
			{State: waiting("ImagePullBackOff", `Back-off pulling image "x": ErrImagePull: not found`)},
		},
		"": {
			{State: waiting("ContainerCreating", "")},
			{State: running, Ready: true, LastTerminationState: ended(fatal)},
			{State: running, LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 255, Reason: "Unknown"}}},
		},
	} {
		for i, status := range phases {
			if got := PluginOf(&corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{status}}}).Trouble; got != want {
				t.Errorf("phase %d: got %q, want %q", i, got, want)
			}
		}
	}
}

func TestQuotesLeaveOutWhatChangesWithEachTry(t *testing.T) {
	for message, want := range map[string]string{
		`(combined from similar events): Error creating: pods "fabricwire-x7k2p" is forbidden: violates PodSecurity`: "forbidden: violates PodSecurity",
		`failed to setup network for sandbox "` + strings.Repeat("3f", 32) + `": no IP addresses`:                    "failed to setup network for sandbox: no IP addresses",
	} {
		if got := quote(message); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestUnscheduledPluginIsMatchedToItsNode(t *testing.T) {
	pod := &corev1.Pod{}
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{"node-a"}}}}},
	}}}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse,
		Message: "0/9 nodes are available: 1 Too many pods, 8 node(s) didn't satisfy plugin(s) [NodeAffinity]. preemption: 0/9 nodes are available"}}
	if p := PluginOf(pod); p.Node != "node-a" || p.Trouble != "it cannot be scheduled: 1 Too many pods" {
		t.Errorf("got %+v", p)
	}
}
