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

// secondName names a device that shares its parent with an earlier one.
func secondName(d Device) string { return label(d.Name + "-" + d.IBName) }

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
