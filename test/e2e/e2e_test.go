// Package e2e_test runs the chart's DaemonSet against a real kubelet, scheduler and containerd.
package e2e_test

import (
	"testing"

	"github.com/fabricwire/fabricwire/test/lab"
)

// step is t.Run for a subtest whose failure may leave the cluster broken, so that all later ones would time out.
func step(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	if !t.Run(name, test) {
		t.FailNow()
	}
}

func TestNewestKubernetes(t *testing.T) {
	lab.Run(t, lab.Options{Kubernetes: "1.37", Containerd: "2"}, func(t *testing.T, l *lab.Lab) {
		c := newCluster(t, l)
		c.install(t)
		step(t, "diagnosis", c.diagnosis)
		step(t, "the hardware checklist", c.hardwareChecklist)
		step(t, "cdi", c.holders)
		step(t, "DeviceConfig", c.deviceConfig)
		step(t, "admission", c.admission)
		step(t, "all 32 EFAs go to one claim", c.allDevicesInOneClaim)
		step(t, "32 pods get one each and a 33rd waits", c.onePodPerDevice)
		step(t, "admin access reaches a held device", c.adminAccess)
		step(t, "a force-deleted pod keeps its device until it stops", c.forceDeletedPod)
		step(t, "holders outlive a killed driver", c.driverKilled)
		step(t, "deleted specs come back", c.specsDeleted)
		step(t, "deleted slices come back", c.slicesDeleted)
		step(t, "a kubelet restart", c.kubeletRestart)
		step(t, "a containerd restart", c.containerdRestart)
		step(t, "holders start during an update", c.surgeUpdate)
		step(t, "a lost device", c.lostDevice)
		step(t, "claims show their devices", c.claimStatus)
		step(t, "the driver changes user with claims held", c.securityContexts)
		step(t, "without NRI a holder gets its limit, waits or is told", c.withoutNRI)
		step(t, "nri", func(t *testing.T) {
			c.install(t, "inject: nri")
			c.holders(t)
		})
		step(t, "default values", c.defaultValues)
		step(t, "other machines", c.otherMachines)
		step(t, "Neuron and sharing", c.neuronAndSharing)
	})
}

func TestOldestKubernetes(t *testing.T) {
	options := lab.Options{Kubernetes: "1.34", Containerd: "1.7", NoCDI: true, NoNRI: true, KubeletDir: "/var/lib/k0s/kubelet"}
	lab.Run(t, options, func(t *testing.T, l *lab.Lab) {
		c := newCluster(t, l)
		step(t, "a wrong kubelet directory is named", c.wrongKubeletDirectory)
		step(t, "the node is open only while CDI is on", c.stockRuntime)

		l.SetNRI(t, true)
		c.install(t, "inject: nri")
		step(t, "nri with CDI off", c.holders)
		step(t, "a holder that missed NRI is told", c.missedInjection)
		step(t, "holders start during an update under nri", c.surgeUpdate)

		l.SetCDI(t, true)
		c.install(t)
		step(t, "cdi", c.holders)
		step(t, "DeviceConfig", c.deviceConfig)
		step(t, "all 32 EFAs go to one claim", c.allDevicesInOneClaim)
		step(t, "holders outlive a killed driver", c.driverKilled)
		step(t, "a kubelet restart", c.kubeletRestart)
		step(t, "a lost device", c.lostDevice)
		step(t, "claims show their devices", c.claimStatus)
		if lab.Full() {
			step(t, "without NRI a limit's pod gets its memlock or is told", c.limitWithoutNRI)
		}
		step(t, "the limit of a base spec is left alone", c.baseSpec)
		l.SetCDI(t, true) // This writes the configuration anew.
		step(t, "Neuron and sharing", c.neuronAndSharing)
	})
}
