package verify_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	authorizationv1 "k8s.io/api/authorization/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// mockCluster is an API server with idle nodes, which the real command reaches over TLS and WebSockets.
// It is for more nodes than a lab has room for, and for cards in a guest that has no Kubernetes.
type mockCluster struct {
	// devices has those of each node.
	devices [][]resourceapi.Device
	// start runs a pod on a node.
	start   func(node int, pod *corev1.Pod) attachment
	created chan *corev1.Pod

	mu                     sync.Mutex
	podOf                  map[string]attachment
	inFlight, mostInFlight int
}

// attachment serves one connection to a pod.
type attachment func(in io.Reader, out io.Writer) error

// command returns verify, and serves it until the test ends.
func (m *mockCluster) command(t testing.TB, program string, flags ...string) *command {
	klog.SetLogger(logr.Discard()) // the mock would log each connection that the command closes
	m.created, m.podOf = make(chan *corev1.Pod, len(m.devices)), map[string]attachment{}
	server := httptest.NewTLSServer(m)
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	testkit.Must(t, os.WriteFile(kubeconfig, fmt.Appendf(nil, `{current-context: c, contexts: [{name: c, context: {cluster: c}}],
  clusters: [{name: c, cluster: {server: "%s", insecure-skip-tls-verify: true}}]}`, server.URL), 0o600))

	cmd := &command{Cmd: exec.CommandContext(t.Context(), program,
		append([]string{"verify", "--kubeconfig", kubeconfig, "--image=job", "--agent-image=fabricwire", "-o=json"}, flags...)...)}
	cmd.Stdout, cmd.Stderr = &cmd.out, &cmd.progress
	return cmd
}

func published(d device.Device, rail int) resourceapi.Device {
	attributes := api.AttributesOf(d)
	api.AddDRANETAttributes(attributes, d)
	attributes[api.IndexAttribute] = resourceapi.DeviceAttribute{IntValue: new(int64(rail))}
	return resourceapi.Device{Name: d.Name, Attributes: attributes}
}

func idleNode(number int) *corev1.Node {
	room := corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")}
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", number)}, Status: corev1.NodeStatus{
		Capacity: room, Allocatable: room, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
	}}
}

func nodeNumber(name string) int {
	number, _ := strconv.Atoi(strings.TrimPrefix(name, "node-"))
	return number
}

func (m *mockCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case strings.HasSuffix(r.URL.Path, "/attach"):
		m.attach(w, r)
	case r.URL.Query().Has("sendInitialEvents"):
		http.Error(w, "list first", http.StatusBadRequest)
	case r.URL.Query().Has("watch"):
		m.watch(w, r)
	default:
		m.count(1)
		object := m.answer(r)
		kinds, _, _ := scheme.Scheme.ObjectKinds(object)
		object.GetObjectKind().SetGroupVersionKind(kinds[0])
		m.count(-1)
		w.Header().Set("Content-Type", runtime.ContentTypeProtobuf)
		_ = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(object, w) // the command reports what it misses
	}
}

// count follows the requests that take a seat in the API server. Watches and attachments take none.
func (m *mockCluster) count(change int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.inFlight += change
	m.mostInFlight = max(m.mostInFlight, m.inFlight)
}

func (m *mockCluster) answer(r *http.Request) runtime.Object {
	if r.Method == http.MethodPost {
		return m.create(r)
	}
	from, _ := strconv.Atoi(r.URL.Query().Get("continue"))
	limit, _ := strconv.Atoi(r.URL.Query().Get("limit"))
	var page metav1.ListMeta
	if from+limit < len(m.devices) {
		page.Continue = strconv.Itoa(from + limit)
	}
	nodes, slices := &corev1.NodeList{ListMeta: page}, &resourceapi.ResourceSliceList{ListMeta: page}
	for i := from; i < min(from+limit, len(m.devices)); i++ {
		node := idleNode(i)
		name := node.Name
		nodes.Items = append(nodes.Items, *node)
		if _, wanted, narrowed := strings.Cut(r.URL.Query().Get("fieldSelector"), "spec.nodeName="); !narrowed || strings.HasPrefix(wanted+",", name+",") {
			slices.Items = append(slices.Items, resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{NodeName: &name, Devices: m.devices[i]}})
		}
	}
	switch filepath.Base(r.URL.Path) {
	case "nodes":
		return nodes
	case "resourceslices":
		return slices
	case "deviceclasses":
		return &resourceapi.DeviceClassList{Items: []resourceapi.DeviceClass{
			{ObjectMeta: metav1.ObjectMeta{Name: api.EFAClass}}, {ObjectMeta: metav1.ObjectMeta{Name: api.RDMAClass}},
		}}
	case "devicetaintrules":
		return &resourceapi.DeviceTaintRuleList{}
	case "resourceclaims":
		return &resourceapi.ResourceClaimList{}
	case "pods":
		return &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
	}
	return &batchv1.Job{}
}

func (m *mockCluster) create(r *http.Request) runtime.Object {
	time.Sleep(5 * time.Millisecond) // as long as a write takes, so that requests overlap
	body, _ := io.ReadAll(r.Body)
	object, _, _ := scheme.Codecs.UniversalDeserializer().Decode(body, &schema.GroupVersionKind{}, nil)
	switch object := object.(type) {
	case *authorizationv1.SelfSubjectAccessReview:
		object.Status.Allowed = true
	case *corev1.Pod:
		m.run(object)
		m.created <- object.DeepCopy()
	}
	return object
}

// run starts a pod on the node that it asks for.
func (m *mockCluster) run(pod *corev1.Pod) (node string) {
	node = pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
	started := m.start(nodeNumber(node), pod)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.podOf[pod.Name] = started
	return node
}

func (m *mockCluster) watch(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	for {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.Context().Done():
			return
		case pod := <-m.created:
			pod.APIVersion, pod.Kind, pod.ResourceVersion = "v1", "Pod", "2"
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{
				{Name: pod.Spec.Containers[0].Name, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
			}
			_ = json.NewEncoder(w).Encode(metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Object: pod}})
		}
	}
}

func (m *mockCluster) attach(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	pod := m.podOf[filepath.Base(filepath.Dir(r.URL.Path))]
	m.mu.Unlock()
	conn := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{remotecommand.StreamProtocolV5Name: {
		Binary: true, Channels: []wsstream.ChannelType{wsstream.ReadChannel, wsstream.WriteChannel},
	}})
	if _, channels, err := conn.Open(w, r); err == nil {
		defer conn.Close()
		_ = pod(channels[0], channels[1])
	}
}
