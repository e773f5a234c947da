package verify_test

import (
	"context"
	"flag"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

var fleetSize = flag.Int("nodes", 640, "how many nodes TestPriorityLimits has")

// personsLevel is the priority level of a person, which has a fifth of the seats that service accounts have.
const personsLevel = "global-default"

// TestPriorityLimits runs the command on a fleet, through a real API server with its default priority limits.
// The scheduler, the kubelets and the pods are stand-ins, whose requests are exempt.
func TestPriorityLimits(t *testing.T) {
	if !lab.Full() {
		t.Skip("run it with FULL=1")
	}
	lab.Run(t, lab.Options{ControlPlaneOnly: true, PriorityAndFairness: true}, func(t *testing.T, l *lab.Lab) {
		l.Scheduler.Kill()
		f := newFleet(t, *fleetSize)
		f.join(t, l)
		c := &cluster{Lab: l, kubeconfig: personWithRole(t, l)}

		before, began := readMetrics(t, l), time.Now()
		cmd := c.begin(t, "--agent-image=fabricwire", "-o=json")
		result, mebibytes := f.await(t, cmd)
		took, after := time.Since(began), readMetrics(t, l)
		t.Logf("%s%d nodes: %d rounds in %.0f s and %.0f MiB", &cmd.progress, len(f.pods), result.Rounds, took.Seconds(), mebibytes)
		testkit.Must(t, c.nothingLeft(t))

		if rejected := after.count("apiserver_flowcontrol_rejected_requests_total", ""); rejected > 0 {
			t.Errorf("the priority limits rejected %g requests", rejected)
		}
		// The server also answers 429 while it starts.
		if n := after.count("apiserver_request_total", "429") - before.count("apiserver_request_total", "429"); n > 0 {
			t.Errorf("%g requests got a 429", n)
		}
		served := after.count("apiserver_flowcontrol_dispatched_requests_total", personsLevel)
		if served < float64(2*len(f.pods)) {
			t.Fatalf("only %g requests came under the limits, for a claim and a pod on each node", served)
		}
		seats := after.series("apiserver_flowcontrol_nominal_limit_seats", personsLevel)[0].GetGauge().GetValue()
		demand := after.series("apiserver_flowcontrol_demand_seats", personsLevel)[0].GetHistogram()
		waits := after.series("apiserver_flowcontrol_request_wait_duration_seconds", personsLevel)[0].GetHistogram()
		t.Logf("%g requests wanted at most %.0f%% of %g seats, and each queued for at most %g s, %.3f s in all",
			served, 100*upperBound(demand), seats, upperBound(waits), waits.GetSampleSum())
		if upperBound(demand) > 1 {
			t.Error("it wanted more seats than its level has")
		}
	})
}

// personWithRole returns the kubeconfig of a user who has the rights of deploy/verify-role.yaml.
func personWithRole(t *testing.T, l *lab.Lab) string {
	l.Kubectl(t, "apply", "-f", filepath.Join(l.Kit.Repository, "deploy/verify-role.yaml"))
	for _, kind := range []string{"rolebinding", "clusterrolebinding"} {
		l.Kubectl(t, "set", "subject", "-n", namespace, kind, "fabricwire-verify", "--user=person")
	}
	l.WaitFor(t, "the pods' service account", func() error {
		_, err := l.Client.CoreV1().ServiceAccounts(namespace).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
	config, err := clientcmd.LoadFromFile(lab.Kubeconfig)
	testkit.Must(t, err)
	config.AuthInfos["lab"].Impersonate = "person"
	path := filepath.Join(t.TempDir(), "kubeconfig")
	testkit.Must(t, clientcmd.WriteToFile(*config, path))
	return path
}

// join makes the fleet's nodes, which share one stand-in for their kubelets.
func (f fleet) join(t *testing.T, l *lab.Lab) {
	klog.SetLogger(logr.Discard()) // it would log each connection that the command closes
	m := &mockCluster{podOf: map[string]attachment{}, start: func(node int, _ *corev1.Pod) attachment { return f.pods[node].Serve }}
	kubelet := httptest.NewTLSServer(http.HandlerFunc(m.attach))
	t.Cleanup(kubelet.Close)
	address := kubelet.Listener.Addr().(*net.TCPAddr)

	l.Create(t, &resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: api.EFAClass}})
	workqueue.ParallelizeUntil(t.Context(), 8, len(f.pods), func(i int) {
		node := idleNode(i)
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.IP.String()}}
		node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(address.Port)
		node.Status.DeclaredFeatures = []string{"ExtendWebSocketsToKubelet"} // or the API server would speak SPDY to it
		_, err := l.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
		if err == nil {
			_, err = l.Client.ResourceV1().ResourceSlices().Create(t.Context(), &resourceapi.ResourceSlice{ObjectMeta: node.ObjectMeta, Spec: resourceapi.ResourceSliceSpec{
				Driver: api.DefaultDriver, NodeName: &node.Name, Pool: resourceapi.ResourcePool{Name: node.Name, ResourceSliceCount: 1}, Devices: f.devices,
			}}, metav1.CreateOptions{})
		}
		if err != nil {
			t.Error(err)
		}
	})
	go m.tendPods(t.Context(), l)
}

// tendPods binds, starts and ends pods. Where it fails, the command reports a pod that did not start, or did not go.
func (m *mockCluster) tendPods(ctx context.Context, l *lab.Lab) {
	pods := l.Client.CoreV1().Pods(namespace)
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(l.Client.CoreV1().RESTClient(), "pods", namespace, fields.Everything()),
		ObjectType:    &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(object any) {
				pod := object.(*corev1.Pod)
				_ = pods.Bind(ctx, &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: m.run(pod)}}, metav1.CreateOptions{})
				status := fmt.Appendf(nil, `{"status": {"phase": "Running", "containerStatuses": [{"name": %q, "state": {"running": {}}}]}}`, pod.Spec.Containers[0].Name)
				_, _ = pods.Patch(ctx, pod.Name, types.MergePatchType, status, metav1.PatchOptions{}, "status")
			},
			UpdateFunc: func(_, object any) {
				if pod := object.(*corev1.Pod); pod.DeletionTimestamp != nil && *pod.DeletionGracePeriodSeconds > 0 {
					_ = pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
				}
			},
		},
	})
	informer.RunWithContext(ctx)
}

// metrics are the API server's.
type metrics map[string]*dto.MetricFamily

func readMetrics(t *testing.T, l *lab.Lab) metrics {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(l.Kubectl(t, "get", "--raw", "/metrics")))
	testkit.Must(t, err)
	return families
}

// series returns those of a metric in which any label has the value, or all for "".
func (m metrics) series(name, value string) []*dto.Metric {
	return slices.DeleteFunc(slices.Clone(m[name].GetMetric()), func(series *dto.Metric) bool {
		return value != "" && !slices.ContainsFunc(series.GetLabel(), func(label *dto.LabelPair) bool { return label.GetValue() == value })
	})
}

func (m metrics) count(name, value string) (sum float64) {
	for _, series := range m.series(name, value) {
		sum += series.GetCounter().GetValue()
	}
	return sum
}

// upperBound is that of the first bucket which holds every sample.
func upperBound(h *dto.Histogram) float64 {
	buckets := h.GetBucket()
	return buckets[slices.IndexFunc(buckets, func(b *dto.Bucket) bool { return b.GetCumulativeCount() == h.GetSampleCount() })].GetUpperBound()
}
