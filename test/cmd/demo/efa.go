package main

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

var efaOptions = vm.EFAOptions{MPI: true}

func efaTour(t *terminal, kit lab.Kit) *lab.Lab {
	step("Booting two Kubernetes nodes in QEMU, each with two emulated EFA cards under the real efa driver. Allow a few minutes in all")
	l := lab.Start(t, kit, vm.Options)
	nodes := vm.StartEFACluster(t, l, efaOptions)
	show("kubectl get nodes", l.Kubectl(t, "get", "nodes"))

	step("Installing the chart with its defaults")
	l.Install(t, vm.DefaultValues)
	l.WaitForDevices(t, 4)
	show("fabricwire status --all", l.Command(t, kit.Fabricwire, "status", "--all"))

	step("On each node, a pod under the restricted Pod Security Standard claims one EFA, and sees only that")
	job := vm.StartMPIJob(t, l, l.Namespace(t), vm.Libfabric1, vm.ByClaim)
	for _, pod := range job.Pods {
		const script = "id; ulimit -l; ibv_devices"
		out, err := l.Exec(t, pod, "main", "sh", "-c", script)
		t.check(err)
		show(fmt.Sprintf("kubectl exec %s -- sh -c '%s'", pod.Name, script), out)
	}

	step("Open MPI exchanges data between them, through libfabric's efa provider")
	out, err := job.Run(t, vm.MPIOverEFA)
	show("kubectl exec "+job.Pods[0].Name+" -- "+job.Command(vm.MPIOverEFA), out)
	t.check(err)

	step("The cards counted it")
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "NODE\tDEVICE\tHOLDER\tSENT BYTES\tRECEIVED BYTES")
	for i, node := range nodes {
		held := node.HeldBy(t, job.Pods[i])
		for _, card := range node.Traffic(t) {
			holder := "-"
			if slices.Contains(held, card.Device) {
				holder = job.Pods[i].Name
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\n", node.Name, card.Device, holder, card.Sent, card.Received)
		}
	}
	t.check(table.Flush())
	return l
}
