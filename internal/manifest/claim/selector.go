package claim

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/fabricwire/fabricwire/internal/api"
)

// test starts a selector on one of the driver's attributes. Without a default, a device that lacks the attribute would
// be an error, which stops the pod's scheduling on every node.
func test(attribute string) string {
	return "device.attributes[device.driver].?" + attribute + ".orValue("
}

// selectors returns the expressions for all of r's devices, or for the one that an item of r.Picks stands for.
func (r Request) selectors(pick int) (expressions []string) {
	if r.Type != "" {
		expressions = append(expressions, fmt.Sprintf("%s'') == '%s'", test(api.TypeAttribute), r.Type))
	}
	if r.Picks == nil {
		return expressions
	}
	if pick == 0 && r.OnNode > 0 {
		expressions = append(expressions, r.oneOf(api.CountAttribute, r.OnNode))
	}
	return append(expressions, r.oneOf(api.IndexAttribute, r.Picks[pick]...))
}

func (r Request) oneOf(attribute string, values ...int) string {
	absent := -1
	if r.Lenient {
		absent = values[0]
	}
	if len(values) == 1 {
		return fmt.Sprintf("%s%d) == %d", test(attribute), absent, values[0])
	}
	return fmt.Sprintf("%s%d) in %s", test(attribute), absent, strings.ReplaceAll(fmt.Sprint(values), " ", ", "))
}

// CountIn returns the number of devices that a selector demands of the node, if it is that of a Request with OnNode.
func CountIn(expression string) (int, bool) {
	rest, found := strings.CutPrefix(expression, test(api.CountAttribute))
	_, number, _ := strings.Cut(rest, ") == ")
	count, err := strconv.Atoi(number)
	return count, found && err == nil
}

// IsPick reports whether a selector is that of one of a Request's Picks.
func IsPick(expression string) bool { return strings.HasPrefix(expression, test(api.IndexAttribute)) }
