package readiness

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/internal/api"
)

// The reasons of a new node whose devices are ready, but have yet to pass the controller's test with real traffic.
// Only the controller can know them, and FabricReady is their only record.
const (
	Verifying          = "Verifying"
	VerifyFailed       = "VerifyFailed"
	VerifyFabricFailed = "VerifyFabricFailed"
	VerifyImageBroken  = "VerifyImageBroken"
	VerifyInconclusive = "VerifyInconclusive"
	VerifyNotRun       = "VerifyNotRun"
)

var verificationReasons = []string{Verifying, VerifyFailed, VerifyFabricFailed, VerifyImageBroken, VerifyInconclusive, VerifyNotRun}

// Holdup is why the test keeps a node closed.
type Holdup struct{ Reason, Cause, Fix string }

// IsNew reports whether the node still has its start-up taint.
func (n NodeSummary) IsNew() bool {
	return slices.ContainsFunc(n.Taints, func(t corev1.Taint) bool { return IsGate(t) && t.Value != api.GateLost })
}

// Holdup reads back what HeldUp has put into a new node's condition.
func (n NodeSummary) Holdup() (Holdup, bool) {
	if !n.IsNew() || !slices.Contains(verificationReasons, n.Condition.Reason) {
		return Holdup{}, false
	}
	h := Holdup{Reason: n.Condition.Reason}
	_, h.Cause, _ = strings.Cut(n.Condition.Message, ": ")
	if i := strings.LastIndex(h.Cause, fixSeparator); i >= 0 {
		h.Cause, h.Fix = h.Cause[:i], h.Cause[i+len(fixSeparator):]
	}
	return h, true
}

// HeldUp closes a node that is otherwise ready.
func (v Verdict) HeldUp(h Holdup) Verdict {
	v.Ready = false
	return v.because(h.Reason, h.Cause, h.Fix)
}

var verifiedInCount = regexp.MustCompile(`^[\w ,]+ expected \((verified [^)]*)\)`)

// Verified reads back that field of the Verdict in the node's condition.
func (n NodeSummary) Verified() string {
	if m := verifiedInCount.FindStringSubmatch(n.Condition.Message); m != nil {
		return m[1]
	}
	return ""
}
