package e2e_test

import (
	"strings"
	"testing"

	"github.com/fabricwire/fabricwire/test/lab"
)

// onSimulatedCards turns what the page promises into what a node without a kernel driver gives.
// It leaves out the commands of libfabric, which test/efa runs.
var onSimulatedCards = strings.NewReplacer(
	"yes      ok\n", "yes ENXIO\n", "memlock: unlimited", "memlock: 3Mi", "check: ok", "check: …", "check --expect 1", "check --expect 1 || true",
	"$ kubectl exec efa-check-0 -c job -- /opt/amazon", "```", "$ kubectl exec efa-check-1 -c job -- /opt/amazon", "```",
)

func (c *cluster) hardwareChecklist(t *testing.T) {
	c.RunHardwareCheck(t, lab.WorkloadImage, onSimulatedCards)
}
