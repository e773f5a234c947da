package readiness

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// cordonsByVerbsName needs the plugin's own list of cards on a cluster without device taints, where a cordoned card is in no slice.
func (c cluster) cordonsByVerbsName(t *testing.T) {
	const reason = `cable "B", ticket {{7}}`
	nic := nics(t)[1]
	_, err := c.Try(t, "", c.Kit.Fabricwire, "cordon", lab.NodeName, "mlx5_9", "--reason", reason)
	testkit.Must(t, contains(fmt.Sprint(err), `has no device "mlx5_9"`, deviceName(nic)+" ("+nic.IBName+")"))
	c.Command(t, c.Kit.Fabricwire, "cordon", lab.NodeName, nic.IBName, "--reason", reason)
	c.WaitForDevices(t, 3)
	cause := "cordoned: " + deviceName(nic) + " (" + reason + ")"
	c.waitForRow(t, cause)
	if row := c.row(t, lab.NodeName); row.Published != 4 || row.Healthy != 3 || row.Cordoned != 1 {
		t.Errorf("status says %+v", row)
	}
	job := c.job(t, c.Namespace(t), "job", 4)
	c.waitExplained(t, job, "has 3 free of the 4 needed", cause)
	c.Command(t, c.Kit.Fabricwire, "uncordon", lab.NodeName, nic.IBName)
	c.WaitForPhase(t, job, corev1.PodRunning)
}
