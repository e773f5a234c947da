package rlimit

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/nri"
)

func TestOnlyTheRuntimesOwnWordsCapTheNode(t *testing.T) {
	const (
		prefix = "failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create failed: unable to start container process: "
		logged = `container create failed: time="2026-01-02T03:04:05Z" level=error msg="runc create failed: unable to start container process: `
		denied = "error setting rlimit type 8: operation not permitted"
	)
	ended := func(reason, message string) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ContainerID: "containerd://id", Reason: reason, Message: message}}
	}
	waiting := func(reason, message string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	}
	for i, c := range []struct {
		state            corev1.ContainerState
		started, refused bool
	}{
		{ended("StartError", prefix+"error setting rlimits for ready process: "+denied), false, true},
		{waiting("CreateContainerError", "container create failed: setrlimit `RLIMIT_MEMLOCK`: Operation not permitted"), false, true},
		{waiting("CreateContainerError", logged+"error setting rlimits for ready process: "+denied+`"`), false, true},
		{waiting("CreateContainerError", logged+`exec: \"`+denied+`\": executable file not found in $PATH"`), false, false},
		{ended("StartError", prefix+`exec: "`+denied+`": executable file not found in $PATH`), false, false},
		{ended("StartError", prefix+"mkdir /"+denied), false, false},
		{ended("Error", denied), true, false},
		{waiting("CrashLoopBackOff", denied), false, false},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "main", State: c.state}}}}
		if started, refused := startOf(pod, nri.Container{Name: "main", ID: "id"}); started != c.started || refused != c.refused {
			t.Errorf("case %d: started %v, refused %v", i, started, refused)
		}
	}
}
