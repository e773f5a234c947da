package grant

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

const (
	stateVersion = 1
	// stateLimit is far above 32 devices with every mount profile.
	stateLimit = 8 << 20
)

// envelope is the part of a state file that every version has.
type envelope struct {
	Version int    `json:"version"`
	BootID  string `json:"bootID"`
}

type state struct {
	envelope
	Grant
}

var (
	errOtherBoot = errors.New("state is from another boot")
	errNewer     = errors.New("it was written by a newer fabricwire")
)

func encode(g *Grant, bootID string) ([]byte, error) {
	return json.Marshal(state{envelope{stateVersion, bootID}, *g})
}

// unseal decodes a state file of this boot and of a known version.
func unseal[T state | limitsState](data []byte, bootID string) (content T, err error) {
	var head envelope
	if err := json.Unmarshal(data, &head); err != nil {
		return content, err
	}
	switch {
	case head.Version < 1 || head.BootID == "":
		return content, errors.New("it has no version or boot id")
	case head.BootID != bootID:
		return content, errOtherBoot
	case head.Version > stateVersion:
		return content, fmt.Errorf("%w (format %d; this one reads up to %d). Run that release again, or drain and reboot the node",
			errNewer, head.Version, stateVersion)
	}
	err = json.Unmarshal(data, &content)
	return content, err
}

func decode(data []byte, uid, bootID string) (*Grant, error) {
	s, err := unseal[state](data, bootID)
	if err != nil {
		return nil, err
	}
	incomplete := func(h Holding) bool { return h.Device == "" || h.Request == "" }
	if s.UID != uid || s.Namespace == "" || s.Name == "" || len(s.Holdings) == 0 || slices.ContainsFunc(s.Holdings, incomplete) {
		return nil, errors.New("it does not describe this claim")
	}
	return &s.Grant, nil
}
