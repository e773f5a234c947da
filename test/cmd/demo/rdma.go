package main

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/test/lab"
	"github.com/fabricwire/fabricwire/test/lab/vm"
)

func rdmaTour(t *terminal, kit lab.Kit) *lab.Lab {
	step("Booting Debian's kernel in QEMU as a Kubernetes node. It is emulated, so allow a few minutes in all")
	l := lab.Start(t, kit, vm.Options)
	node := vm.Start(t, l)

	step("Creating two soft-RoCE devices, and installing the chart")
	node.Shell(t, vm.LoadModules+"\n"+vm.Card(0).Add("rxe0")+vm.Card(1).Add("rxe1"))
	show("rdma link", node.Shell(t, "rdma link"))
	l.Install(t, vm.Values)
	l.WaitForDevices(t, 2)

	step("Two pods under the restricted Pod Security Standard claim one each, and see only their own")
	namespace := l.Namespace(t)
	serverClaim, server := vm.Card(0).Holder(namespace, "server", "")
	clientClaim, client := vm.Card(1).Holder(namespace, "client", "")
	l.Create(t, serverClaim, server, clientClaim, client)
	for _, pod := range []*corev1.Pod{server, client} {
		l.WaitForPhase(t, pod, corev1.PodRunning)
		const script = "id; ulimit -l; ibv_devices"
		out, err := l.Exec(t, pod, "main", "sh", "-c", script)
		t.check(err)
		show(fmt.Sprintf("kubectl exec %s -- sh -c '%s'", pod.Name, script), out)
	}

	step("They exchange data by RDMA. The rates are those of the emulator")
	address := l.WaitForPhase(t, server, corev1.PodRunning).Status.PodIP
	for _, command := range []string{"ibv_rc_pingpong -g 1 -s 65536 -n 64 -c -e", "ib_write_bw -x 1 -s 65536 -n 64 -F"} {
		show("kubectl exec client -- "+command+" "+address, node.Exchange(t, server, command, client, command+" "+address))
	}
	return l
}
