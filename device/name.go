package device

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

var notLabel = regexp.MustCompile(`[^a-z0-9]+`)

const labelLimit = 63

// functionName turns 0000:4f:00.0 into pci-0000-4f-00-0.
func functionName(address string) string {
	return "pci-" + notLabel.ReplaceAllString(address, "-")
}

// distinctName adds the verbs name where several devices have had one parent.
// None of them keeps the plain name, which would pass to another if it went.
func (h *Host) distinctName(d Device) string {
	if _, crowded := h.crowded.Load(d.Name); crowded {
		return label(d.Name + "-" + d.IBName)
	}
	return d.Name
}

// label makes a DNS label of s. Where that loses something, a hash keeps
// eth0.100 apart from eth0-100.
func label(s string) string {
	clean := strings.Trim(notLabel.ReplaceAllString(strings.ToLower(s), "-"), "-")
	if clean == s && len(s) <= labelLimit {
		return s
	}
	sum := sha256.Sum256([]byte(s))
	suffix := fmt.Sprintf("-%x", sum[:4])
	return clean[:min(len(clean), labelLimit-len(suffix))] + suffix
}
