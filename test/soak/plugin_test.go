package soak_test

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/test/lab"
)

// plugin returns the driver's container, if just one runs.
func (n *node) plugin() (container, error) {
	running := slices.DeleteFunc(n.census.running(lab.DriverNamespace, ""), func(c container) bool { return c.name != lab.DriverContainer })
	if len(running) != 1 {
		return container{}, fmt.Errorf("%d plugins run", len(running))
	}
	return running[0], nil
}

// pluginURL returns where the only plugin serves its metrics.
func (n *node) pluginURL() (string, error) {
	plugin, err := n.plugin()
	if err != nil {
		return "", err
	}
	pod, err := n.Client.CoreV1().Pods(plugin.namespace).Get(n.t.Context(), plugin.pod, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return metricsURL(pod)
}

func metricsURL(pod *corev1.Pod) (string, error) {
	if pod.Status.PodIP == "" {
		return "", fmt.Errorf("pod %s has no address", pod.Name)
	}
	return "http://" + pod.Status.PodIP + ":9464/metrics", nil
}

// scrape returns the samples by name and labels. It leaves no connection open, which would cost the plugin a goroutine.
func scrape(url string) (map[string]float64, error) {
	client := http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}
	response, err := client.Get(url)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	samples := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		name, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		if value, err := strconv.ParseFloat(number, 64); err == nil {
			samples[name] = value
		}
	}
	return samples, err
}

func checkServing(url string) error {
	samples, err := scrape(url)
	if err != nil {
		return err
	}
	if ready, nri := samples["fabricwire_ready"], samples["fabricwire_nri_connected"]; ready != 1 || nri != 1 {
		return fmt.Errorf("fabricwire_ready is %v and fabricwire_nri_connected is %v", ready, nri)
	}
	return nil
}

func (n *node) pluginServes() error {
	url, err := n.pluginURL()
	if err != nil {
		return err
	}
	return checkServing(url)
}

// footprint takes the lowest readings over several garbage collections, which the scrapes themselves bring about.
func (n *node) footprint() (footprint, error) {
	const collections, maxScrapes = 6, 1000
	url, err := n.pluginURL()
	if err != nil {
		return footprint{}, err
	}
	lowest, first := footprint{math.MaxInt, math.MaxInt}, math.Inf(1)
	for range maxScrapes {
		samples, err := scrape(url)
		if err != nil {
			return lowest, err
		}
		lowest.goroutines = min(lowest.goroutines, int(samples["go_goroutines"]))
		lowest.heapKiB = min(lowest.heapKiB, int(samples["go_memstats_heap_alloc_bytes"])>>10)
		count := samples["go_gc_duration_seconds_count"]
		if first = min(first, count); count >= first+collections {
			return lowest, nil
		}
	}
	return lowest, errors.New("the plugin's metrics show no garbage collections")
}

var nriSession = regexp.MustCompile(`(?m)^time="([^"]+)" .*(closing plugin .*deadline exceeded|connected and synchronized)`)

// timeOuts returns when containerd, by its log, had dropped the plugin for being slow.
func timeOuts(log string, limit time.Duration) (spans []span) {
	for _, match := range nriSession.FindAllStringSubmatch(log, -1) {
		at, _ := time.Parse(time.RFC3339Nano, match[1])
		if strings.HasPrefix(match[2], "closing") {
			spans = append(spans, span{from: at.Add(-limit)})
		} else if last := len(spans) - 1; last >= 0 && spans[last].until.IsZero() {
			spans[last].until = at
		}
	}
	return spans
}
