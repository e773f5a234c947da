package dra

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"
	cdilib "tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/node"
	"github.com/fabricwire/fabricwire/internal/node/health"
	"github.com/fabricwire/fabricwire/internal/node/pools"
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// These tests call the driver through its socket and read its specs with the CDI
// library, in states that are hard to reach on a cluster. What depends on the
// kubelet, scheduler or runtime is tested in test/e2e.

const (
	driverName   = "fabricwire.io"
	card0, card1 = "pci-0000-10-1b-0", "pci-0000-20-1b-0"
)

var limitOnCard0 = []grant.Hold{grant.HoldOf("", card0)}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// rig is a p4d with a driver on it.
type rig struct {
	*node.Plugin
	own     *allocator
	layout  layout
	env     *node.Env
	t       *testing.T
	dir     string
	machine simulate.Machine
	api     *fake.Clientset
	service drapb.DRAPluginClient
	halt    func()
	// tune changes the options of later boots.
	tune func(*node.Config)
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	// A test's own directory is too long for a socket's path.
	dir, err := os.MkdirTemp("", "dra")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	r := &rig{t: t, dir: dir, api: fake.NewSimpleClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}})}
	r.machine, _ = simulate.Lookup("p4d.24xlarge")
	testkit.Must(t, r.machine.Write(dir))
	r.boot("first")
	return r
}

func (r *rig) config(podUID string) node.Config {
	r.t.Helper()
	host, err := device.Open(r.dir)
	testkit.Must(r.t, err)
	config := node.Config{
		Host: host, Client: r.api, DriverName: driverName, NodeName: "node", PodUID: podUID, Mode: api.Both, Plan: pools.Defaults(nil, 1, nil),
		KubeletDir: r.dir, DevicePluginDir: filepath.Join(r.dir, "device-plugins"), CDIDir: filepath.Join(r.dir, "cdi"),
		Policy: grant.Policy{Memlock: 1 << 16, Profiles: map[string][]cdi.Mount{"efa": {{HostPath: "/opt/amazon/efa", ContainerPath: "/opt/efa"}}}},
	}
	if r.tune != nil {
		r.tune(&config)
	}
	return config
}

// boot starts a driver process, beside any that is running.
func (r *rig) boot(podUID string) {
	r.t.Helper()
	ctx, stop := context.WithCancel(context.Background())
	plugin, err := node.Start(ctx, r.config(podUID), func(ctx context.Context, env *node.Env) (node.Allocator, error) {
		own, err := New(ctx, env)
		r.own, _ = own.(*allocator)
		return own, err
	})
	testkit.Must(r.t, err)
	r.Plugin, r.env, r.layout = plugin, r.own.env, r.own.kubelet.layout
	testkit.Eventually(r.t, "the driver's sockets", r.own.kubelet.listening.Load)
	conn, err := grpc.NewClient("unix:"+r.layout.serviceSocket(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	testkit.Must(r.t, err)
	r.service = drapb.NewDRAPluginClient(conn)
	r.halt = sync.OnceFunc(func() {
		_ = conn.Close()
		stop()
		testkit.Must(r.t, plugin.Wait())
	})
	r.t.Cleanup(r.halt)
}

// cardsOf returns devices in their default pools, which are offered through both APIs.
func cardsOf(states []health.State) []node.Device { return sharedCardsOf(states, 1) }

func sharedCardsOf(states []health.State, shares int) (devices []node.Device) {
	plan := pools.Defaults(api.Defaults(), shares, nil)
	for _, state := range states {
		devices = append(devices, node.Device{State: state, Pool: plan.PoolOf(state.Device, nil, "").Pool})
	}
	return devices
}

func (r *rig) restartWith(tune func(*node.Config)) {
	r.t.Helper()
	r.halt()
	r.tune = tune
	r.boot("tuned")
}

// claim makes an allocated claim from "request=device" pairs, and a pod whose
// container main names it.
func (r *rig) claim(name string, pairs ...string) *resourceapi.ResourceClaim {
	claim := &resourceapi.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: name, UID: types.UID("uid-" + name)},
		Status: resourceapi.ResourceClaimStatus{
			Allocation:  &resourceapi.AllocationResult{},
			ReservedFor: []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: name, UID: types.UID("pod-" + name)}},
		},
	}
	for _, pair := range pairs {
		request, dev, _ := strings.Cut(pair, "=")
		claim.Status.Allocation.Devices.Results = append(claim.Status.Allocation.Devices.Results,
			resourceapi.DeviceRequestAllocationResult{Driver: driverName, Pool: "node", Request: request, Device: dev})
	}
	testkit.Must(r.t, r.api.Tracker().Add(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: name, UID: types.UID("pod-" + name)},
		Spec: corev1.PodSpec{
			NodeName:       "node",
			ResourceClaims: []corev1.PodResourceClaim{{Name: "fabric", ResourceClaimName: &name}},
			Containers:     []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "fabric"}}}}},
		},
	}))
	return claim
}

func configure(claim *resourceapi.ResourceClaim, source resourceapi.AllocationConfigSource, fields string, requests ...string) *resourceapi.ResourceClaim {
	raw := `{"apiVersion":"fabricwire.io/v1alpha1","kind":"DeviceConfig",` + fields + "}"
	claim.Status.Allocation.Devices.Config = append(claim.Status.Allocation.Devices.Config, resourceapi.DeviceAllocationConfiguration{
		Source: source, Requests: requests,
		DeviceConfiguration: resourceapi.DeviceConfiguration{Opaque: &resourceapi.OpaqueDeviceConfiguration{Driver: driverName, Parameters: runtime.RawExtension{Raw: []byte(raw)}}},
	})
	return claim
}

func refsTo(claims []*resourceapi.ResourceClaim) (refs []*drapb.Claim) {
	for _, claim := range claims {
		refs = append(refs, &drapb.Claim{Namespace: claim.Namespace, Name: claim.Name, Uid: string(claim.UID)})
	}
	return refs
}

// ask prepares claims in one call, and returns the answers in the same order.
func (r *rig) ask(claims ...*resourceapi.ResourceClaim) (answers []*drapb.NodePrepareResourceResponse) {
	r.t.Helper()
	for _, claim := range claims {
		_ = r.api.Tracker().Add(claim)
	}
	reply, err := r.service.NodePrepareResources(r.t.Context(), &drapb.NodePrepareResourcesRequest{Claims: refsTo(claims)})
	testkit.Must(r.t, err)
	for _, claim := range claims {
		answers = append(answers, reply.GetClaims()[string(claim.UID)])
	}
	return answers
}

// names prepares a claim, and returns the CDI names for a request, or for all if it is "".
func (r *rig) names(claim *resourceapi.ResourceClaim, request string) (names []string) {
	r.t.Helper()
	answer := r.ask(claim)[0]
	if answer.GetError() != "" {
		r.t.Fatal(answer.GetError())
	}
	for _, d := range answer.GetDevices() {
		if request == "" || slices.Contains(d.GetRequestNames(), request) {
			names = append(names, d.GetCdiDeviceIds()...)
		}
	}
	return names
}

func (r *rig) unprepare(claims ...*resourceapi.ResourceClaim) {
	r.t.Helper()
	reply, err := r.service.NodeUnprepareResources(r.t.Context(), &drapb.NodeUnprepareResourcesRequest{Claims: refsTo(claims)})
	testkit.Must(r.t, err)
	for _, answer := range reply.GetClaims() {
		if answer.GetError() != "" {
			r.t.Fatal(answer.GetError())
		}
	}
}

// inject lists the nodes and mounts that a runtime would give for the names.
func (r *rig) inject(names []string) string {
	cache, _ := cdilib.NewCache(cdilib.WithSpecDirs(r.layout.cdiDir), cdilib.WithAutoRefresh(false))
	container := oci.Spec{Linux: &oci.Linux{}}
	if _, err := cache.InjectDevices(&container, names...); err != nil {
		return "unresolvable"
	}
	var edits cdi.Edits
	for _, d := range container.Linux.Devices {
		edits.Nodes = append(edits.Nodes, device.Node{Path: d.Path, Minor: uint32(d.Minor)})
	}
	for _, m := range container.Mounts {
		edits.Mounts = append(edits.Mounts, cdi.Mount{HostPath: m.Source, ContainerPath: m.Destination})
	}
	return summary(edits)
}

func summary(edits cdi.Edits) string {
	var words []string
	for _, node := range edits.Nodes {
		words = append(words, fmt.Sprintf("%s:%d", filepath.Base(node.Path), node.Minor))
	}
	for _, mount := range edits.Mounts {
		if filepath.Base(filepath.Dir(mount.HostPath)) != "metadata" {
			words = append(words, mount.ContainerPath)
		} else if exists(mount.HostPath) {
			words = append(words, "metadata:"+filepath.Base(filepath.Dir(mount.ContainerPath)))
		}
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

func (r *rig) leftovers() []string {
	var files []string
	for _, dir := range []string{r.layout.cdiDir, r.layout.pluginDir + "/claims", r.layout.metadataDir()} {
		found, _ := filepath.Glob(dir + "/*")
		files = append(files, found...)
	}
	return files
}

func (r *rig) awaitEvent(reason, text string) {
	r.t.Helper()
	testkit.Eventually(r.t, "the Event "+reason+": "+text, func() bool {
		list, _ := r.api.CoreV1().Events("").List(r.t.Context(), metav1.ListOptions{})
		return slices.ContainsFunc(list.Items, func(e corev1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, text) })
	})
}
