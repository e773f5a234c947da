package readiness

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// Plugin is what matters of a node plugin's pod.
type Plugin struct {
	Node, Namespace, Name string
	UID                   types.UID
	// Started is when the running container started, by the node's clock. An init container does not count.
	Started time.Time
	// Trouble is why the pod does not run, in the words of whoever refused it.
	Trouble string
	// Leaving is true for a pod that is being deleted.
	Leaving bool
	// Ready is true once the kubelet knows the plugin.
	Ready bool
	// Rule is how it chooses its mode, if the pod shows that as the chart's do.
	Rule api.ModeRule
	// Port is where it serves its metrics and its list of cards.
	Port int32
}

// PluginOf reduces a plugin's pod.
func PluginOf(pod *corev1.Pod) Plugin {
	p := Plugin{Node: targetNode(pod), Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, Leaving: pod.DeletionTimestamp != nil}
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			// The rest counts the other nodes, and changes with each that joins.
			p.Trouble = "it cannot be scheduled: " + quote(otherNodes.ReplaceAllString(c.Message, ""))
		}
	}
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Message != "" {
		p.Trouble = quote(pod.Status.Message)
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		p.Trouble = cmp.Or(p.Trouble, containerTrouble(c))
	}
	statuses := pod.Status.ContainerStatuses
	for _, c := range statuses {
		if c.State.Running != nil {
			p.Started = c.State.Running.StartedAt.Time
		}
	}
	p.Ready = len(statuses) > 0 && !slices.ContainsFunc(statuses, func(c corev1.ContainerStatus) bool { return !c.Ready })
	for _, c := range pod.Spec.Containers {
		for _, port := range c.Ports {
			p.Port = cmp.Or(p.Port, port.ContainerPort)
		}
		for _, variable := range c.Env {
			if variable.Name == "FABRICWIRE_API" {
				p.Rule = api.ModeRule{Default: api.Mode(variable.Value), ByLabel: slices.Contains(c.Args, "--api-by-node-label")}
			}
		}
	}
	return p
}

// targetNode also knows a pod that is not scheduled yet, from the affinity that
// its DaemonSet gave it.
func targetNode(pod *corev1.Pod) string {
	affinity := pod.Spec.Affinity
	if pod.Spec.NodeName != "" || affinity == nil || affinity.NodeAffinity == nil ||
		affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return pod.Spec.NodeName
	}
	for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if field.Key == metav1.ObjectNameField && field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return ""
}

// containerTrouble gives the same words in every phase of a back-off loop, so
// that the loop causes no writes.
func containerTrouble(c corev1.ContainerStatus) string {
	waiting, last := c.State.Waiting, c.LastTerminationState.Terminated
	switch {
	case c.Ready:
		return ""
	case c.State.Terminated != nil:
		return crash(c.State.Terminated)
	case waiting == nil:
		return crash(last)
	}
	switch waiting.Reason {
	case "", "ContainerCreating", "PodInitializing":
		return ""
	case "ErrImagePull", "ImagePullBackOff":
		return "its image cannot be pulled: " + quote(pullBackOff.ReplaceAllString(waiting.Message, ""))
	case "CrashLoopBackOff", "RunContainerError":
		return cmp.Or(crash(last), "it is restarted again and again, as when its liveness probe fails")
	}
	return waiting.Reason + ": " + quote(waiting.Message)
}

// crash describes a bad end. The reason Unknown is what a reboot leaves.
func crash(end *corev1.ContainerStateTerminated) string {
	if end == nil || end.ExitCode == 0 || end.Reason == "Unknown" {
		return ""
	}
	if end.Reason == "OOMKilled" {
		return "it was killed for exceeding its memory limit"
	}
	how := fmt.Sprintf("it exited with status %d", end.ExitCode)
	if words := lastWords(end.Message); words != "" {
		how += ": " + quote(words)
	}
	return how
}

// lastWords picks the fatal error from the tail of a log.
func lastWords(log string) string {
	var fatal []string
	var last string
	for line := range strings.Lines(log) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "panic: ") || strings.HasPrefix(line, "fatal error: ") {
			return line
		}
		if words, ok := strings.CutPrefix(line, "fabricwire: "); ok {
			fatal = append(fatal, words)
		}
		last = cmp.Or(line, last)
	}
	return cmp.Or(strings.Join(fatal, "; "), logHeader.ReplaceAllString(last, ""))
}

var (
	logHeader   = regexp.MustCompile(`^[IWEF]\d{4} [\d:.]+ +\d+ \S+\] `)
	pullBackOff = regexp.MustCompile(`^Back-off pulling image "[^"]*": ErrImagePull: `)
	otherNodes  = regexp.MustCompile(`^0/\d+ nodes are available: |, \d+ node\(s\) didn't satisfy plugin.*|\. (no new claims|preemption:).*`)
	// fleeting matches what differs between two tries that fail alike.
	fleeting = regexp.MustCompile(`^\(combined from similar events\): |Error creating: pods "[^"]*" is | ?"?\b[0-9a-f]{64}\b"?`)
)

// quote makes another component's message fit into a condition.
func quote(message string) string {
	return strings.TrimSuffix(text.Clip(fleeting.ReplaceAllString(message, ""), 600), ".")
}

// Warning is a failure that Kubernetes tells only in an Event: a pod that cannot
// be created, or whose volumes or sandbox cannot be set up.
type Warning struct {
	// Subject is the pod or DaemonSet. It is empty for an Event of no interest.
	Subject types.UID
	Message string
	Seen    time.Time
}

// WarningOf reduces an Event in the plugin's namespace.
func WarningOf(event *corev1.Event) Warning {
	switch event.InvolvedObject.Kind + " " + event.Reason {
	case "DaemonSet FailedCreate", "Pod FailedMount", "Pod FailedCreatePodSandBox", "Pod FailedCreatePodContainer":
		return Warning{event.InvolvedObject.UID, quote(event.Message), event.LastTimestamp.Time}
	}
	return Warning{}
}

// latest returns the message of the newest warning, or "".
func latest(warnings []Warning) string {
	if len(warnings) == 0 {
		return ""
	}
	return slices.MaxFunc(warnings, func(a, b Warning) int {
		return cmp.Or(a.Seen.Compare(b.Seen), strings.Compare(a.Message, b.Message))
	}).Message
}

// DaemonSet is what matters of a DaemonSet of plugins.
type DaemonSet struct {
	Namespace, Name string
	UID             types.UID
	NodeSelector    string
	Tolerations     []corev1.Toleration
	// Short is true if it has fewer pods than it wants.
	Short bool
}

// DaemonSetOf reduces a DaemonSet.
func DaemonSetOf(set *appsv1.DaemonSet) DaemonSet {
	spec := set.Spec.Template.Spec
	return DaemonSet{
		Namespace: set.Namespace, Name: set.Name, UID: set.UID,
		NodeSelector: labels.Set(spec.NodeSelector).String(),
		Tolerations:  spec.Tolerations,
		Short:        set.Status.CurrentNumberScheduled < set.Status.DesiredNumberScheduled || set.Status.ObservedGeneration < set.Generation,
	}
}

// Untolerated returns a taint that keeps a pod off a node.
func Untolerated(taints []corev1.Taint, tolerations []corev1.Toleration) (corev1.Taint, bool) {
	blocks := func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }
	return schedulinghelper.FindMatchingUntoleratedTaint(klog.Logger{}, taints, tolerations, blocks, true)
}

// whyNoPod explains why the DaemonSet has put no pod on the node.
func (d DaemonSet) whyNoPod(node NodeSummary, warnings []Warning) string {
	name := "DaemonSet " + d.Namespace + "/" + d.Name
	// Kubernetes itself makes a DaemonSet's pods tolerate these.
	taints := slices.DeleteFunc(slices.Clone(node.Taints), func(t corev1.Taint) bool { return strings.HasPrefix(t.Key, "node.kubernetes.io/") })
	if taint, found := Untolerated(taints, d.Tolerations); found {
		return name + " does not tolerate the taint " + taint.ToString()
	}
	if refusal := latest(warnings); refusal != "" && d.Short {
		return name + " cannot create pods: " + refusal
	}
	if d.NodeSelector != "" {
		return name + " wants nodes with " + d.NodeSelector + " that match its affinity"
	}
	return name + " wants nodes that match its affinity"
}
