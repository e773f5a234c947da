package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

const (
	nodeVariable = "LAB_NODE"
	nodesDir     = scratchDir + "/nodes"
)

// AddNode starts one more node, on the named simulated machine or with no RDMA if that is empty, and waits until it
// is ready. It has its own files, network and cgroups, and runs until the lab ends. Call it from one goroutine at a time.
func (l *Lab) AddNode(t T, name, machine string) *Node {
	t.Helper()
	nodes := l.Nodes()
	if l.Options.ControlPlaneOnly || l.Options.RealHardware {
		t.Fatalf("a lab with ControlPlaneOnly or RealHardware cannot add node %s", name)
	}
	if slices.ContainsFunc(nodes, func(n *Node) bool { return n.Name == name }) {
		t.Fatalf("the lab already has a node %s", name)
	}
	n := &Node{
		Name: name, Address: fmt.Sprint("192.0.2.", 100+len(nodes)),
		lab: l, number: len(nodes), root: filepath.Join(nodesDir, name),
	}
	n.connect(t, n.createNamespaces(t))
	n.SetMachine(t, machine)
	n.writeKubeconfig(t)
	for _, path := range []string{certFile, keyFile} {
		content, err := os.ReadFile(path)
		testkit.Must(t, err, writeFile(n.Path(path), content))
	}
	n.startContainerd(t)

	l.mu.Lock()
	l.nodes = append(l.nodes, n)
	images := slices.Clone(l.images)
	l.mu.Unlock()
	for _, image := range images {
		n.LoadImage(t, image)
	}
	n.startKubelet(t)
	return n
}

// createNamespaces sets n.enter, and returns the id of the process that keeps the namespaces.
func (n *Node) createNamespaces(t T) (pid string) {
	t.Helper()
	cmd := nextStage("node")
	cmd.Env = append(cmd.Env, nodeVariable+"="+n.Name)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC}
	cmd.Stdout = nil
	stdout, err := cmd.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, cmd.Start())
	var groups cgroups
	if err := json.NewDecoder(stdout).Decode(&groups); err != nil {
		t.Fatalf("set up the namespaces of node %s: %v", n.Name, errors.Join(err, cmd.Wait()))
	}
	pid = strconv.Itoa(cmd.Process.Pid)
	// nsenter changes the cgroup namespace, but leaves the process in its cgroups.
	n.enter = []string{
		"sh", "-ec", `for procs in $0; do echo $$ > "$procs"; done; exec "$@"`, strings.Join(groups.procsFiles(), " "),
		"nsenter", "--target", pid, "--mount", "--net", "--uts", "--ipc", "--cgroup", "--",
	}
	return pid
}

// runNode is the stage that sets up an added node's namespaces. It prints the node's cgroups, and stays until the lab ends.
func runNode() (int, error) {
	var kit Kit
	if err := json.Unmarshal([]byte(os.Getenv(kitVariable)), &kit); err != nil {
		return 0, err
	}
	// These lie beneath the lab's own, and go with them.
	groups, err := createCgroups()
	if err != nil {
		return 0, err
	}
	if err := groups.add(os.Getpid()); err != nil {
		return 0, err
	}
	name := os.Getenv(nodeVariable)
	if err := errors.Join(unix.Sethostname([]byte(name)), maskFirstNode(filepath.Join(nodesDir, name), kit.dirs())); err != nil {
		return 0, err
	}
	if err := json.NewEncoder(os.Stdout).Encode(groups); err != nil {
		return 0, err
	}
	for {
		_ = unix.Pause()
	}
}

// connect joins the network namespace of a process to the first node's, which routes between all the others.
func (n *Node) connect(t T, pid string) {
	t.Helper()
	link := fmt.Sprint("node", n.number)
	ip := func(on *Node, commands ...string) {
		t.Helper()
		_, err := on.Try(t, strings.Join(commands, "\n"), "ip", "-batch", "-")
		testkit.Must(t, err)
	}
	ip(n.lab.first,
		"link add "+link+" type veth peer name eth0 netns "+pid,
		"address add "+NodeIP+" peer "+n.Address+" dev "+link,
		"link set "+link+" up",
		"route add "+n.podSubnet()+" via "+n.Address)
	ip(n,
		"link set lo up",
		"address add "+n.Address+" peer "+NodeIP+" dev eth0",
		"link set eth0 up",
		"route add "+serviceIP+" via "+NodeIP,
		"route add 192.0.2.0/24 via "+NodeIP,
		"route add 10.244.0.0/16 via "+NodeIP)
	// The setting belongs to the lab's network namespace.
	testkit.Must(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o644))
}
