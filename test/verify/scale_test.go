package verify_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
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
	"github.com/fabricwire/fabricwire/internal/simulate"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/verify/report"
	"github.com/fabricwire/fabricwire/internal/verify/verifytest"
	"github.com/fabricwire/fabricwire/test/lab"
)

// BenchmarkCommand runs the real command on nodes of 32 cards, of which 5% are silent. No machine has room for the
// kubelets, so the API server and the pods are a mock, which the command reaches over TLS and WebSockets as it would those.
func BenchmarkCommand(b *testing.B) {
	klog.SetLogger(logr.Discard()) // the mock would log each connection that the command closes
	repository, err := lab.Repository()
	testkit.Must(b, err)
	program := filepath.Join(b.TempDir(), "fabricwire")
	if out, err := exec.Command("go", "-C", repository, "build", "-o", program, "./cmd/fabricwire").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	for _, nodes := range []int{64, 640, 5000} {
		b.Run(fmt.Sprint(nodes, " nodes"), func(b *testing.B) {
			for b.Loop() {
				newMockCluster(b, nodes).measure(b, program)
			}
		})
	}
}

type mockCluster struct {
	pods    []verifytest.Pod
	devices []resourceapi.Device
	created chan *corev1.Pod

	mu                     sync.Mutex
	podOf                  map[string]*verifytest.Pod
	inFlight, mostInFlight int
}

func newMockCluster(b *testing.B, nodes int) *mockCluster {
	m := &mockCluster{pods: make([]verifytest.Pod, nodes), created: make(chan *corev1.Pod, nodes), podOf: map[string]*verifytest.Pod{}}
	machine, err := simulate.Lookup("p5.48xlarge")
	testkit.Must(b, err)
	snapshot, err := device.FromFS(machine.FS()).Scan()
	testkit.Must(b, err)
	random := rand.New(rand.NewPCG(1, 2))
	for rail, d := range snapshot.Devices {
		attributes := api.AttributesOf(d)
		api.AddDRANETAttributes(attributes, d)
		attributes[api.IndexAttribute] = resourceapi.DeviceAttribute{IntValue: new(int64(rail))}
		m.devices = append(m.devices, resourceapi.Device{Name: verifytest.CardName(rail), Attributes: attributes})
		for i := range m.pods {
			m.pods[i].Gbps = append(m.pods[i].Gbps, float64(100*min(1, random.IntN(20))))
		}
	}
	return m
}

func (m *mockCluster) measure(b *testing.B, program string) {
	server := httptest.NewTLSServer(m)
	defer server.Close()
	kubeconfig := filepath.Join(b.TempDir(), "kubeconfig")
	testkit.Must(b, os.WriteFile(kubeconfig, fmt.Appendf(nil, `{current-context: c, contexts: [{name: c, context: {cluster: c}}],
  clusters: [{name: c, cluster: {server: "%s", insecure-skip-tls-verify: true}}]}`, server.URL), 0o600))

	var out, progress bytes.Buffer
	cmd := exec.Command(program, "verify", "--kubeconfig", kubeconfig, "--image=job", "--agent-image=fabricwire", "-o=json")
	cmd.Stdout, cmd.Stderr = &out, &progress
	testkit.Must(b, cmd.Start())
	peak := make(chan float64)
	go func() { peak <- peakMemory(cmd.Process.Pid) }()
	_ = cmd.Wait() // it exits 1, for the silent cards
	var result report.Report
	if err := json.Unmarshal(out.Bytes(), &result); err != nil || len(result.Nodes) != len(m.pods) || len(result.Findings) > 0 {
		b.Fatalf("%v, with %d nodes and %+v: %s", err, len(result.Nodes), result.Findings, &progress)
	}
	for _, node := range result.Nodes {
		for _, card := range node.Cards {
			if silent := m.pods[nodeNumber(node.Name)].Gbps[card.Rail] == 0; silent != (card.Verdict == report.Failed) || !silent && card.Verdict != report.Passed {
				b.Fatalf("%s has %+v", node.Name, card)
			}
		}
	}
	b.ReportMetric(<-peak, "MiB")
	b.ReportMetric(float64((cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()).Milliseconds())/float64(len(m.pods)), "cpu-ms/node")
	b.ReportMetric(float64(result.Rounds), "rounds")
	b.ReportMetric(float64(m.mostInFlight), "requests-at-once")
}

// peakMemory follows a process to its end. Its rusage would count the memory of this one, from before the exec.
func peakMemory(pid int) (mebibytes float64) {
	for ; ; time.Sleep(5 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, found := strings.Cut(string(status), "VmHWM:")
		if !found {
			return mebibytes
		}
		kibibytes, _ := strconv.ParseFloat(strings.Fields(rest)[0], 64)
		mebibytes = kibibytes / 1024
	}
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
	if from+limit < len(m.pods) {
		page.Continue = strconv.Itoa(from + limit)
	}
	nodes, slices := &corev1.NodeList{ListMeta: page}, &resourceapi.ResourceSliceList{ListMeta: page}
	for i := from; i < min(from+limit, len(m.pods)); i++ {
		name, room := fmt.Sprint("node-", i), corev1.ResourceList{corev1.ResourcePods: resource.MustParse("110")}
		nodes.Items = append(nodes.Items, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{
			Capacity: room, Allocatable: room, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		}})
		slices.Items = append(slices.Items, resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{NodeName: &name, Devices: m.devices}})
	}
	switch filepath.Base(r.URL.Path) {
	case "nodes":
		return nodes
	case "resourceslices":
		return slices
	case "deviceclasses":
		return &resourceapi.DeviceClassList{Items: []resourceapi.DeviceClass{{ObjectMeta: metav1.ObjectMeta{Name: api.EFAClass}}}}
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
		node := object.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
		m.mu.Lock()
		m.podOf[object.Name] = &m.pods[nodeNumber(node)]
		m.mu.Unlock()
		m.created <- object.DeepCopy()
	}
	return object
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
		_ = pod.Serve(channels[0], channels[1])
	}
}
