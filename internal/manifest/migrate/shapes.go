package migrate

import (
	"slices"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/manifest/align"
	"github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// claims is how many claims d's count takes.
func (d *demand) claims() int {
	if d.count.Placeholder != "" {
		return 1
	}
	return (d.count.Number + claim.MaxDevices - 1) / claim.MaxDevices
}

// owners returns the demands that get claims of their own.
func owners(demands []*demand) []*demand {
	return slices.DeleteFunc(slices.Clone(demands), func(d *demand) bool { return d.count.IsZero() || d.borrows != nil })
}

// totalOf is the pod's number of EFAs, as far as it is known.
func totalOf(demands []*demand) (total int) {
	for _, d := range owners(demands) {
		total += d.count.Number
	}
	return total
}

// shapeClaims gives each demand claims that the scheduler is quick to refuse. It searches for all of a pod's claims
// together, so the pod's total decides.
func (c *conversion) shapeClaims(demands []*demand) {
	demands = owners(demands)
	total := totalOf(demands)
	if total > claim.QuickCount && len(demands) == 1 && c.Machine != nil {
		plan, err := c.Machine.Plan(align.Wish{NICs: total, NICClass: c.Class, Fabric: device.EFA, Lenient: c.Lenient})
		if err == nil {
			demands[0].specs = plan.Claims
			return
		}
		c.note("large-count", finding.Warning, demands[0].fields[0].Line, "name the machine that the pod runs on", "the pod does not fit: %v", err)
	} else if c.Machine != nil && total > c.Machine.EFAs() {
		c.note("large-count", finding.Warning, demands[0].fields[0].Line, "name the machine that the pod runs on",
			"the pod does not fit: it asks for %d EFAs, and the machine has %d", total, c.Machine.EFAs())
	}
	next := 0
	for _, d := range demands {
		request := claim.Request{Kind: string(align.EFA), Class: c.Class, Count: d.count.String(), Lenient: c.Lenient}
		if d.fixed = total > claim.QuickCount && d.count.Placeholder == ""; d.fixed {
			for range d.count.Number {
				request.Picks = append(request.Picks, []int{next})
				next++
			}
		}
		d.specs = claim.Pack([]claim.Group{{Requests: []claim.Request{request}}})
	}
}
