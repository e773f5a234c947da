package doctor

import (
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"strings"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/hostfs"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// baseSpec has the part of containerd's base_runtime_spec that matters here, and that a capture keeps.
type baseSpec struct {
	Process struct {
		Rlimits []oci.POSIXRlimit `json:"rlimits"`
	} `json:"process"`
}

// fixedMemlock returns the soft limit that the configuration gives every container, if it gives one.
// The setting has no file otherwise.
func (s limitSettings) fixedMemlock(fsys fs.FS) (limit setting[grant.Memlock], err error) {
	for _, ulimit := range s.ulimits.value {
		if sizes, is := strings.CutPrefix(ulimit, "memlock="); is {
			soft, _, _ := strings.Cut(sizes, ":")
			limit.file = s.ulimits.file
			_ = limit.value.Set(soft) // only a limit of 0 is not a size, and stays 0
		}
	}
	name := s.baseSpecs[s.handler.value]
	if name == "" {
		return limit, nil
	}
	data, err := hostfs.Bytes(fsys, nodefs.Name(name), configLimit)
	if err != nil {
		return limit, &fs.PathError{Op: "read", Path: nodefs.Name(name), Err: cause(err)}
	}
	var spec baseSpec
	if json.Unmarshal(data, &spec) != nil {
		return limit, &fs.PathError{Op: "read", Path: nodefs.Name(name), Err: errors.New("it is no OCI spec in JSON")}
	}
	limits := spec.Process.Rlimits
	if i := slices.IndexFunc(limits, func(r oci.POSIXRlimit) bool { return r.Type == grant.MemlockType }); i >= 0 {
		limit = setting[grant.Memlock]{grant.Memlock(limits[i].Soft), name}
	}
	return limit, nil
}

// judgeMemlock names a limit that the driver has to leave as it is.
func (r runtimeSetup) judgeMemlock(fsys fs.FS) []finding.Finding {
	limit, err := r.limits.fixedMemlock(fsys)
	if unread, is := errors.AsType[*fs.PathError](err); is {
		return []finding.Finding{unreadable("memlock in the runtime's base spec", unread.Path, err)}
	}
	if limit.file == "" || limit.value.String() == grant.Unlimited.String() {
		return nil
	}
	f := finding.New(finding.Warning, "memlock-fixed", "%s gives every container a memlock limit of %d bytes, and holders keep it", r.name, uint64(limit.value)).
		WithFix("Remove the limit from that file, or make it unlimited, and restart " + r.name + ".")
	f.File = limit.file
	return []finding.Finding{f}
}
