// Package delivery makes sure that a container gets what it is granted. It finds out whether the
// runtime reads specs at all, and covers in them for what only NRI can do while NRI is away.
package delivery

import "github.com/fabricwire/fabricwire/internal/output/finding"

// Status is what the container runtime can do for holders.
type Status struct {
	// Fault says why no container can be given a device. It has no code if one can.
	Fault finding.Finding
	// NRI is true if the runtime has NRI, though the plugin may not be connected at this moment.
	NRI bool
}

// Err returns the fault with its cure, or nil.
func (s Status) Err() error {
	if s.Fault.Code == "" {
		return nil
	}
	return faultError(s.Fault)
}

type faultError finding.Finding

func (f faultError) Error() string { return f.Message + ". " + f.Fix }
