package grant

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
)

// Grant is what one prepared claim holds. It names devices and never their
// nodes, whose numbers can change.
type Grant struct {
	UID       string `json:"uid"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// PodClaimName is the pod's name for a claim made from a template.
	PodClaimName string `json:"podClaimName,omitempty"`
	// Pods were using the claim when it was prepared. More may have joined since.
	Pods []Pod `json:"pods,omitempty"`
	// ViaNRI is true if the kubelet was given no CDI names for the devices.
	ViaNRI   bool      `json:"viaNRI,omitempty"`
	Holdings []Holding `json:"holdings"`
}

// Pod is a pod in the claim's namespace.
type Pod struct {
	Name string `json:"name"`
	UID  string `json:"uid"`
}

// Holding is one device allocated for one request of a claim, or for a resource limit.
type Holding struct {
	// Request is "request" or "request/subrequest". It is empty for a resource limit.
	Request string `json:"request"`
	Pool    string `json:"pool"`
	Device  string `json:"device"`
	// ShareID is set if the device is held together with other claims.
	ShareID string `json:"shareID,omitempty"`
	Admin   bool   `json:"admin,omitempty"`
	Terms
}

// String returns namespace/name.
func (g *Grant) String() string { return g.Namespace + "/" + g.Name }

// Requests returns the names by which containers ask for the claim's devices.
func (g *Grant) Requests() []string {
	var names []string
	for _, h := range g.Holdings {
		if !slices.Contains(names, h.BaseRequest()) {
			names = append(names, h.BaseRequest())
		}
	}
	return names
}

// limitRequest matches the names that the scheduler gives to the requests of a
// claim that it makes for a pod's resource limits.
var limitRequest = regexp.MustCompile(`^container-[0-9]+-request-[0-9]+`)

// servesLimit reports whether the claim's pod asked with a resource limit, which DRA served.
func (g *Grant) servesLimit() bool {
	return len(g.Holdings) > 0 && limitRequest.MatchString(g.Holdings[0].Request)
}

// BaseRequest is the request without its subrequest.
func (h Holding) BaseRequest() string {
	base, _, _ := strings.Cut(h.Request, "/")
	return base
}

func (h Holding) exclusive() bool { return !h.Admin && h.ShareID == "" }

// Edits returns what the holder receives, or why the device cannot be had now.
func (h Holding) Edits(host device.Snapshot) (cdi.Edits, error) {
	if d, ok := host.Find(h.Device); ok {
		return Edits(host, d, h.Terms), nil
	}
	reason := "it is no longer on this node"
	if i := slices.IndexFunc(host.Skipped, func(s device.Skipped) bool { return s.Name == h.Device }); i >= 0 {
		reason = host.Skipped[i].Reason
	}
	return cdi.Edits{}, fmt.Errorf("device %s is not usable: %s", h.Device, reason)
}

// Conflicts says which of g's devices other claims hold.
func (g *Grant) Conflicts(others []*Grant) error {
	// Once sharing is off, the scheduler takes a card with only shares on it for free.
	wanted, alone := map[string]bool{}, map[string]bool{}
	for _, h := range g.Holdings {
		wanted[h.Device], alone[h.Device] = wanted[h.Device] || !h.Admin, alone[h.Device] || h.exclusive()
	}
	var errs []error
	for _, other := range others {
		var taken []string
		for _, h := range other.Holdings {
			if other.UID != g.UID && (wanted[h.Device] && h.exclusive() || alone[h.Device] && !h.Admin) {
				taken = append(taken, h.Device)
			}
		}
		if len(taken) > 0 {
			errs = append(errs, fmt.Errorf("claim %s (uid %s) still holds %s; the kubelet retries, and succeeds once that claim's pods have stopped on this node",
				other, other.UID, strings.Join(taken, ", ")))
		}
	}
	return errors.Join(errs...)
}
