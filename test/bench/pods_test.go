package bench

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/test/lab"
)

// pods starts a pod for each card, through the scheduler and the kubelet. Only one driver runs at a time.
func (b *bench) pods(t *testing.T) {
	n := size(len(b.machine.NICs), 1)
	means, cpu, anonymous := figures{}, figures{}, figures{}
	empty := &driver{name: "the empty plugin", command: []string{b.program("emptynri")}}
	// Where the lab may not raise memlock without limit, the first containers would fail and start again.
	with := map[*driver]launch{b.own: {flags: []string{"--memlock=3Mi"}}}
	for round := range rounds(15) {
		for _, d := range rotated(b.drivers(), round) {
			// A subtest, because its end empties the namespace and then stops the driver.
			ok := t.Run(d.name, func(t *testing.T) {
				p := b.start(t, with, d)[0]
				pods := b.podsWithClaims(t, p, n)
				timed := []*process{p}
				if d == b.own {
					timed = append(timed, b.connect(t, empty))
				}
				settle(time.Second)
				secondsBefore, callsBefore := b.kubeletPrepares(t, d)
				cpuBefore := map[*process]time.Duration{}
				for _, p := range timed {
					cpuBefore[p] = p.cpuTime(t)
				}
				together(t, n, func(i int) error { return b.TryCreate(t, pods[i]) })
				for _, pod := range pods {
					b.WaitForPhase(t, pod, corev1.PodRunning)
				}
				seconds, calls := b.kubeletPrepares(t, d)
				if calls -= callsBefore; calls < n {
					t.Fatalf("the kubelet counted %d prepares for %d pods", calls, n)
				}
				means.add(d, 1000*(seconds-secondsBefore)/float64(calls))
				for _, p := range timed {
					cpu.add(p.driver, milliseconds(p.cpuTime(t)-cpuBefore[p]))
				}
				anonymous.add(d, p.memory(t, "RssAnon"))
				if nodes := b.View(t, pods[0], "main").Nodes; len(nodes) == 0 {
					t.Fatalf("%s gave a pod no device", d.name)
				}
			})
			if !ok {
				t.FailNow()
			}
		}
	}
	name := fmt.Sprintf("%d pods at once, ", n)
	b.report(row{name: name + "mean prepare", unit: "ms", note: "From the kubelet's `" + kubeletMetric + "`."}, means, 1.25, 0.1)
	b.report(row{name: name + "driver's CPU time", unit: "ms", note: "Until all pods run, so with NRI's hooks and the writes to claims' status."}, cpu, 3, 0)
	both := figures{b.own: cpu[b.own]}
	for round, floor := range cpu[b.floor] {
		both.add(b.floor, floor+cpu[empty][round])
	}
	b.report(row{name: name + "the same, with NRI in the floor", unit: "ms", note: "Adds to the floor an empty NRI plugin, which ran beside fabricwire."}, both, 0, 0)
	b.report(row{name: name + "anonymous memory after", unit: "MiB"}, anonymous, 0, 0)
}

// connect starts an NRI plugin, and returns once the node's runtime has configured it.
func (b *bench) connect(t *testing.T, plugin *driver) *process {
	p := spawn(t, plugin, launch{})
	b.WaitFor(t, plugin.name, func() error {
		if log := p.log(t); !strings.Contains(log, "Started plugin") {
			return fmt.Errorf("its log is %q", log)
		}
		return nil
	})
	return p
}

// podsWithClaims creates n claims for one of the driver's cards, and returns a pod for each, not yet created.
func (b *bench) podsWithClaims(t *testing.T, p *process, n int) (pods []*corev1.Pod) {
	namespace := b.Namespace(t)
	var addresses []string
	for _, nic := range b.machine.NICs {
		addresses = append(addresses, strconv.Quote(nic.Address))
	}
	domain, attribute := path.Split(string(p.offer.address))
	expression := fmt.Sprintf("device.driver == %q && device.attributes[%q].?%s.orValue('') in [%s]",
		p.name, cmp.Or(strings.TrimSuffix(domain, "/"), p.name), attribute, strings.Join(addresses, ", "))
	b.Create(t, &resourcev1.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: namespace},
		Spec:       resourcev1.DeviceClassSpec{Selectors: []resourcev1.DeviceSelector{{CEL: &resourcev1.CELDeviceSelector{Expression: expression}}}},
	})
	for i := range n {
		name := fmt.Sprint("holder-", i)
		b.Create(t, lab.Claim(namespace, name, lab.Request("efa", namespace, 1)))
		pods = append(pods, lab.Pod(namespace, name, name))
	}
	return pods
}

const kubeletMetric = "dra_grpc_operations_duration_seconds"

// kubeletPrepares returns the total time and number of the kubelet's prepare calls to a driver.
func (b *bench) kubeletPrepares(t *testing.T, d *driver) (seconds float64, calls int) {
	text := get(b.Client.CoreV1().RESTClient().Get().Resource("nodes").Name(lab.NodeName).SubResource("proxy", "metrics").DoRaw(t.Context()))(t)
	parser := expfmt.NewTextParser(model.UTF8Validation)
	for _, metric := range get(parser.TextToMetricFamilies(bytes.NewReader(text)))(t)[kubeletMetric].GetMetric() {
		var labels []string
		for _, label := range metric.GetLabel() {
			labels = append(labels, path.Base(label.GetValue()))
		}
		if slices.Contains(labels, d.name) && slices.Contains(labels, "NodePrepareResources") {
			seconds += metric.GetHistogram().GetSampleSum()
			calls += int(metric.GetHistogram().GetSampleCount())
		}
	}
	return seconds, calls
}
