package grant

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fabricwire/fabricwire/cdi"
)

// Memlock is a value for RLIMIT_MEMLOCK in bytes. It is written as "unlimited",
// as "inherit", or as a quantity such as 64Mi.
type Memlock uint64

// The two values that are not sizes.
const (
	// Inherit leaves the limit as the runtime sets it.
	Inherit   Memlock = 0
	Unlimited Memlock = cdi.Unlimited
)

// MemlockOf reads a limit in force. Configurations whose numbers are signed write the largest of those for unlimited.
func MemlockOf(limit uint64) Memlock {
	if limit >= math.MaxInt64 {
		return Unlimited
	}
	return Memlock(limit)
}

// Quantities also allow exponents, and a large one takes minutes to parse.
var size = regexp.MustCompile(`^[0-9]{1,19}(\.[0-9]{1,6})?([KMGTP]i|[kMGTP])?$`)

// Set parses s.
func (m *Memlock) Set(s string) error {
	switch s {
	case "unlimited", "-1":
		*m = Unlimited
		return nil
	case "inherit":
		*m = Inherit
		return nil
	}
	if size.MatchString(s) {
		q, err := resource.ParseQuantity(s)
		if err == nil && q.Sign() > 0 && q.CmpInt64(math.MaxInt64) < 0 {
			*m = Memlock(q.Value())
			return nil
		}
	}
	return fmt.Errorf(`memlock %.40q is not "unlimited", "inherit" or a size such as 64Mi`, s)
}

// String is the inverse of Set.
func (m Memlock) String() string {
	switch {
	case m == Inherit:
		return "inherit"
	case m >= math.MaxInt64:
		return "unlimited"
	case m%(1<<10) != 0 || m >= 1<<60:
		return strconv.FormatUint(uint64(m), 10)
	}
	return resource.NewQuantity(int64(m), resource.BinarySI).String()
}

// Type names the value in a flag's help.
func (Memlock) Type() string { return "size" }

// MarshalJSON writes the string form.
func (m Memlock) MarshalJSON() ([]byte, error) { return json.Marshal(m.String()) }

// UnmarshalJSON reads a string or a number of bytes.
func (m *Memlock) UnmarshalJSON(data []byte) error {
	s := string(data)
	_ = json.Unmarshal(data, &s)
	return m.Set(s)
}

// MemlockType names the limit in an OCI spec.
const MemlockType = "RLIMIT_MEMLOCK"

// Baseline is the memlock limit of a container that nothing has adjusted, such as the node plugin's own.
type Baseline struct {
	Soft, Hard uint64
	Origin     Origin
}

// Origin says where a [Baseline] comes from.
type Origin int

// The origins.
const (
	// UnknownOrigin is for a runtime whose configuration is out of sight.
	UnknownOrigin Origin = iota
	// Inherited is the limit of the runtime's own process.
	Inherited
	// Configured is a limit that the runtime writes into each container's spec.
	Configured
)
