package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/efacard"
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
	namespace := l.Namespace(t)
	job := vm.StartMPIJob(t, l, namespace, vm.Libfabric1, vm.ByClaim)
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

	l.Kubectl(t, "delete", "pods,resourceclaims", "--all", "--namespace", namespace)
	findSilentCard(t, l, namespace, nodes)
	return l
}

func findSilentCard(t *terminal, l *lab.Lab, namespace string, nodes []*vm.Node) {
	node, card := nodes[1], nodes[1].EFAs[0]
	step("The job is over. Now %s of %s loses every packet without a word, and still looks healthy", card.Name(), node.Name)
	card.Drop(efacard.Silently)
	for _, n := range nodes {
		l.Node(t, n.Name).WaitForOffer(t, lab.Offer{Claims: 2, Limits: 2})
	}
	show("fabricwire status", l.Command(t, l.Kit.Fabricwire, "status"))

	step("verify sends traffic through every card, finds that one, and takes it out")
	defer vm.Pace(nodes)()
	verify := vm.Verify(t, l, namespace, vm.Libfabric1, vm.SilenceTimeout, "--cordon")
	fmt.Println("$ fabricwire", strings.Join(verify.Args[1:], " "))
	verify.Stdout, verify.Stderr = os.Stdout, os.Stdout
	if err := verify.Run(); verify.ProcessState.ExitCode() != 1 {
		t.Fatalf("verify should exit 1, and ended with %v", err)
	}
	l.Node(t, node.Name).WaitForOffer(t, lab.Offer{Claims: 1, Limits: 1})
	show("fabricwire status", l.Command(t, l.Kit.Fabricwire, "status"))
}
