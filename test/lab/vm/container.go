package vm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// PodNetwork is the network namespace that Containers share, as those of one pod do. It has only a loopback interface.
const PodNetwork = "pod"

// Container is what crun runs in the guest of StartEFAGuest: uid 1234 with no capabilities, in a cgroup and with a sysfs of its own.
type Container struct {
	Stack Stack
	// Nodes are those of /dev/infiniband that it has, such as "uverbs0". It also sees the Denied ones, and may not open them.
	Nodes, Denied []string
	// Env holds NAME=VALUE pairs.
	Env []string
	// Memlock is in bytes. Zero is unlimited.
	Memlock uint64
	// HostNetwork replaces PodNetwork with the guest's own.
	HostNetwork bool
	// Setup is a script that the guest's root runs first, in the container's own copy of its root directory.
	// The container's cgroup is already there, as $CGROUP.
	Setup string
	// Patience is how long a command may take before it is killed. The default is 3 minutes.
	Patience time.Duration
}

// Result is what came of a command in a Container.
type Result struct {
	// Status is the exit status, or 128 plus the signal that ended it. That is 137 once Patience has run out.
	Status int
	// Output has both standard output and error.
	Output string
}

var containers atomic.Int32

func newContainerName() string { return fmt.Sprint("container-", containers.Add(1)) }

// In runs a shell command in a new container. It fails the test only if the container does not start.
func (m *Machine) In(t lab.T, c Container, command string) Result {
	t.Helper()
	result, err := m.tryIn(t, newContainerName(), c, command)
	testkit.Must(t, err)
	return result
}

const containerScript = `export CGROUP=/sys/fs/cgroup/containers/%[1]s
mkdir -p $CGROUP /run/%[1]s; cd /run/%[1]s; mkdir root upper work
echo +hugetlb > $CGROUP/../../cgroup.subtree_control; echo +hugetlb > $CGROUP/../cgroup.subtree_control
busybox mount -t overlay -o lowerdir=%[2]s,upperdir=upper,workdir=work overlay root
trap 'cd /; busybox umount -l /run/%[1]s/root; rm -r /run/%[1]s' EXIT
(cd root; :
%[3]s
)
cat > config.json <<'END OF CONFIG'
%[4]s
END OF CONFIG
crun run --pid-file pid %[1]s 2>&1 | cat`

func (m *Machine) tryIn(t lab.T, name string, c Container, command string) (Result, error) {
	// The mark tells the command's own status from that of a runtime which has failed.
	const mark = "\nexit status "
	spec := c.spec(name)
	patience := fmt.Sprint(int(cmp.Or(c.Patience, 3*time.Minute).Seconds()))
	spec.Process.Args = []string{"sh", "-c", `timeout -s KILL "$0" sh -c "$1"; printf "$2%d" $?`, patience, command, mark}
	if err := m.addNodes(t, spec.Linux, c); err != nil {
		return Result{}, err
	}
	config, err := json.Marshal(spec)
	if err != nil {
		return Result{}, err
	}
	out, err := m.Try(t, fmt.Sprintf(containerScript, name, cmp.Or(c.Stack, Libfabric1).Root(), c.Setup, config))
	if err != nil {
		return Result{}, err
	}
	out = "\n" + out
	end := strings.LastIndex(out, mark)
	if end < 0 {
		return Result{}, fmt.Errorf("the container for %q did not start: %s", command, out)
	}
	status, err := strconv.Atoi(out[end+len(mark):])
	return Result{Status: status, Output: strings.TrimSpace(out[:end])}, err
}

func (c Container) spec(name string) *specs.Spec {
	memlock := cmp.Or(c.Memlock, math.MaxUint64)
	namespaces := []specs.LinuxNamespace{
		{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.CgroupNamespace},
	}
	if !c.HostNetwork {
		namespaces = append(namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace, Path: "/run/netns/" + PodNetwork})
	}
	return &specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: "root"},
		Process: &specs.Process{
			User: specs.User{UID: 1234, GID: 1234}, Cwd: "/", NoNewPrivileges: true, Capabilities: &specs.LinuxCapabilities{},
			Env:     append([]string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/tmp"}, c.Env...),
			Rlimits: []specs.POSIXRlimit{{Type: "RLIMIT_MEMLOCK", Soft: memlock, Hard: memlock}},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"mode=755"}},
			{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"mode=1777", "size=64m"}},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"ro"}},
			{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"ro"}},
		},
		Linux: &specs.Linux{
			CgroupsPath: "/containers/" + name, Namespaces: namespaces,
			Resources: &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}},
		},
	}
}

// addNodes gives the container's nodes the numbers that they have in the guest now.
func (m *Machine) addNodes(t lab.T, linux *specs.Linux, c Container) error {
	for allowed, names := range map[bool][]string{true: c.Nodes, false: c.Denied} {
		for _, name := range names {
			node := specs.LinuxDevice{Path: "/dev/infiniband/" + name, Type: "c"}
			numbers, err := m.Try(t, "stat -c '%t %T' "+node.Path)
			if err != nil {
				return err
			}
			if _, err := fmt.Sscanf(numbers, "%x %x", &node.Major, &node.Minor); err != nil {
				return err
			}
			linux.Devices = append(linux.Devices, node)
			if allowed {
				linux.Resources.Devices = append(linux.Resources.Devices,
					specs.LinuxDeviceCgroup{Allow: true, Type: "c", Major: &node.Major, Minor: &node.Minor, Access: "rw"})
			}
		}
	}
	return nil
}

// FabricPingPong is a command for PingPong that moves data through the full efa provider, on either Stack.
//
// Without tags libfabric 2 picks efa-direct, which needs little memory and skips large messages with exit status 0.
// With them, 2.6 delivers fi_pingpong's message prefix as data, which fails the check of -c and overruns the buffer of -S.
// The first messages are injected, and fi_pingpong waits for ever if one of those is lost.
const FabricPingPong = "env FI_EFA_ENABLE_SHM_TRANSFER=0 fi_pingpong -p efa -e rdm -m tagged -I 2"

// PingPong runs a command as a server in one container and, once that listens or has ended, with the server's address
// in another. Both need the same network, in which nothing else may listen on fi_pingpong's or ibv_*_pingpong's port.
func (m *Machine) PingPong(t lab.T, server, client Container, command string) (served, pinged Result) {
	t.Helper()
	name := newContainerName()
	ended := "/run/" + name + ".ended"
	done := make(chan error, 1)
	go func() {
		var err error
		served, err = m.tryIn(t, name, server, command)
		_, _ = m.Try(t, "touch "+ended) // If the guest is gone, so is the wait.
		done <- err
	}()
	network := "nsenter -n/run/netns/" + PodNetwork
	if server.HostNetwork {
		network = ""
	}
	// The ports are 47592 and 18515, and 0A is the state of a listener.
	m.Shell(t, fmt.Sprintf(`until [ -e %s ] || %s grep -qE ':(B9E8|4853) [0:]+ 0A' /proc/net/tcp /proc/net/tcp6; do sleep 0.3; done`,
		ended, network))
	pinged = m.In(t, client, command+" 127.0.0.1")
	// A server whose client has failed may wait for ever.
	if pinged.Status != 0 {
		// The container's first process is spared, since it reports the status.
		m.Shell(t, fmt.Sprintf(`for i in 1 2 3 4 5; do [ -e %s ] || sleep 0.4; done
			until [ -e %[1]s ]; do pid=$(cat /run/%s/pid) && kill -KILL $(cat /proc/$pid/task/$pid/children) || true; sleep 0.2; done`, ended, name))
	}
	testkit.Must(t, <-done)
	return served, pinged
}
