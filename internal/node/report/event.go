// Package report carries a fault that only a node can see to the rest of the
// cluster. The plugin may not write Nodes, so it keeps one Event on its Node
// for each finding code, renews it while the fault lasts, and marks it repaired
// afterwards. A healthy node writes nothing.
//
// A report only explains. Whether a node is ready depends on its devices alone,
// so a forged or stale Event can neither open a node nor close one.
package report

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

const (
	// Namespace is where the API server wants the Events of a Node.
	Namespace = metav1.NamespaceDefault
	// Label marks an Event as a report. Its value is the finding code.
	Label = "fabricwire.io/report"

	fixAnnotation = "fabricwire.io/fix"
	// renewal is how often a lasting fault is reported again.
	renewal = 5 * time.Minute
	// lifetime leaves room for a missed renewal and for clocks that differ.
	lifetime = 3 * renewal
	// textLimit is the most bytes kept of a message or a fix.
	textLimit = 900
)

// Report is one kind of fault on one node.
type Report struct {
	Node, Code, Message, Fix string
	// Renewed is by the node's clock. It is zero once the fault is repaired.
	Renewed time.Time
}

// Of reads the report in an Event that has the Label.
func Of(event *corev1.Event) Report {
	if event.InvolvedObject.Kind != "Node" || event.Type != corev1.EventTypeWarning {
		return Report{Node: event.InvolvedObject.Name}
	}
	return Report{
		Node:    event.InvolvedObject.Name,
		Code:    event.Labels[Label],
		Message: text.Clip(event.Message, textLimit),
		Fix:     text.Clip(event.Annotations[fixAnnotation], textLimit),
		Renewed: event.LastTimestamp.Time,
	}
}

// Live reports whether the fault still holds, for all that the cluster knows.
func (r Report) Live(now time.Time) bool { return r.Code != "" && now.Sub(r.Renewed) < lifetime }

// Reason spells a finding code as Events and conditions want it:
// efa-installer-failed is EFAInstallerFailed.
func Reason(code string) string {
	var reason strings.Builder
	for word := range strings.FieldsFuncSeq(code, func(r rune) bool { return r == '-' || r == '.' || r == '_' }) {
		switch word {
		case "efa", "cdi", "nri", "rdma":
			reason.WriteString(strings.ToUpper(word))
		default:
			reason.WriteString(strings.ToUpper(word[:1]) + word[1:])
		}
	}
	return reason.String()
}

// eventName is the same in every run of the plugin, and fits for any node name.
func eventName(node, code string) string {
	sum := sha256.Sum256([]byte(node))
	return fmt.Sprintf("fabricwire.%s.%x", code, sum[:10])
}

func newEvent(node string, f finding.Finding, first, now time.Time, count int32) *corev1.Event {
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Name:        eventName(node, f.Code),
			Namespace:   Namespace,
			Labels:      map[string]string{Label: f.Code},
			Annotations: map[string]string{fixAnnotation: text.Clip(f.Fix, textLimit)},
		},
		// Like the kubelet, give the name as the UID: kubectl describe looks for that.
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node, UID: types.UID(node)},
		Source:         corev1.EventSource{Component: "fabricwire", Host: node},
		Type:           corev1.EventTypeWarning,
		Reason:         Reason(f.Code),
		Message:        text.Clip(f.Message, textLimit),
		FirstTimestamp: metav1.NewTime(first),
		LastTimestamp:  metav1.NewTime(now),
		Count:          count,
	}
}
