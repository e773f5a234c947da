package workload

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

// A Container is one of a pod's containers or init containers.
type Container struct {
	*source.Node
	// Init is set for an init container that ends before the others start, and so not for a sidecar.
	Init bool
}

func (c Container) String() string {
	if name := c.Text("name"); name != "" {
		return fmt.Sprintf("container %q", Short(name))
	}
	return "a container"
}

// Resource returns c's limit and request for a resource, in that order, without those it lacks.
func (c Container) Resource(name string) []*source.Node {
	var found []*source.Node
	for _, list := range []string{"limits", "requests"} {
		if n := c.Get("resources", list, name); n != nil {
			found = append(found, n)
		}
	}
	return found
}

// Asks returns where c asks for a resource, or nil if it asks for none or for 0.
func (c Container) Asks(name string) *source.Node {
	for _, n := range c.Resource(name) {
		if count, err := ParseCount(n); err != nil || !count.IsZero() {
			return n
		}
	}
	return nil
}

// OtherCardResources returns the names, other than EFAResource, under which c asks for cards. Each cluster chooses its own.
func (c Container) OtherCardResources() []string {
	var names []string
	seen := map[string]bool{}
	for _, list := range []string{"limits", "requests"} {
		for _, n := range c.Fields("resources", list) {
			if n.Key == EFAResource || FabricOfResource(n.Key) == 0 || seen[n.Key] {
				continue
			}
			if count, err := ParseCount(n); err != nil || !count.IsZero() {
				names, seen[n.Key] = append(names, n.Key), true
			}
		}
	}
	const most = 16 // Looking each one up again takes as long as the list is.
	return names[:min(len(names), most)]
}

// Privileges returns the settings that people add to reach the fabric: privileged, and the capability IPC_LOCK.
func (c Container) Privileges() []*source.Node {
	var found []*source.Node
	if privileged := c.Get("securityContext", "privileged"); privileged.IsTrue() {
		found = append(found, privileged)
	}
	for _, capability := range c.Items("securityContext", "capabilities", "add") {
		if strings.TrimPrefix(strings.ToUpper(capability.Value), "CAP_") == "IPC_LOCK" {
			found = append(found, capability)
		}
	}
	return found
}

// DescribePrivilege says of an item of Privileges what it is and why the fabric does not need it.
func DescribePrivilege(n *source.Node) (what, why string) {
	if n.Key == "privileged" {
		return "is privileged", "that exposes every card on the node, and fabricwire grants the container's own without it"
	}
	return "adds IPC_LOCK", "fabricwire raises the container's memlock limit, so pinning memory needs no capability"
}

// A Count is a number of devices, or a placeholder that a later step replaces with one.
type Count struct {
	Number      int
	Placeholder string
}

// IsZero reports whether c is known to be 0.
func (c Count) IsZero() bool { return c == Count{} }

// Same takes $N and ${N} for the same.
func (c Count) Same(other Count) bool {
	return strings.Trim(c.String(), "${}") == strings.Trim(other.String(), "${}")
}

func (c Count) String() string {
	if c.Placeholder != "" {
		return c.Placeholder
	}
	return strconv.Itoa(c.Number)
}

// maxCount is far more devices than any machine has.
const maxCount = 1024

var (
	// sedPlaceholder matches what scripts replace with sed: NUM_EFA, __NUM_EFA__ and <num-efa>.
	sedPlaceholder = regexp.MustCompile(`^(?:[A-Z_][A-Z0-9_]{2,}|<[\w-]+>)$`)
	// smallQuantity keeps out exponents that take minutes to evaluate.
	smallQuantity = regexp.MustCompile(`^[+-]?[\d.]{1,20}(?:[a-zA-Z]{1,2}|[eE][+-]?\d)?$`)
)

// ParseCount reads a resource quantity that counts devices.
func ParseCount(n *source.Node) (Count, error) {
	text := strings.TrimSpace(n.Value)
	if len(text) <= 100 && (source.IsVariable(text) || sedPlaceholder.MatchString(text)) {
		return Count{Placeholder: text}, nil
	}
	if number, ok := n.Int(); ok {
		text = strconv.FormatInt(number, 10)
	}
	quantity, ok := ParseQuantity(text)
	if !ok || quantity.Sign() < 0 || quantity.CmpInt64(maxCount) > 0 || quantity.MilliValue()%1000 != 0 {
		return Count{}, fmt.Errorf("%q is neither a whole number from 0 to %d nor a variable", Short(n.Value), maxCount)
	}
	return Count{Number: int(quantity.Value())}, nil
}

// CountOf reads what [Container.Resource] returns.
func CountOf(fields []*source.Node) (Count, error) {
	limit, limitErr := ParseCount(fields[0])
	request, requestErr := ParseCount(fields[len(fields)-1])
	if err := cmp.Or(limitErr, requestErr); err != nil {
		return limit, err
	}
	if !limit.Same(request) {
		return limit, fmt.Errorf("the limit is %s but the request is %s", limit, request)
	}
	return limit, nil
}

// ParseQuantity reads a Kubernetes quantity of ordinary size.
func ParseQuantity(text string) (resource.Quantity, bool) {
	if !smallQuantity.MatchString(text) {
		return resource.Quantity{}, false
	}
	quantity, err := resource.ParseQuantity(text)
	return quantity, err == nil
}
