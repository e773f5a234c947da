package align

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

// exposeScheduler replaces the lab's scheduler with one that serves its metrics, on the lab's own loopback.
func exposeScheduler(t *testing.T, l *lab.Lab) {
	t.Helper()
	l.Scheduler.Kill()
	l.Spawn(t, "measured-scheduler", "kube-scheduler", "--kubeconfig="+lab.Kubeconfig, "--leader-elect=false",
		"--bind-address=127.0.0.1", "--secure-port=10259", "--authorization-always-allow-paths=/metrics")
}

// times are the scheduler's own totals. The filter phase is where it allocates, and where its time-out applies.
type times struct{ filterRuns, filterSeconds float64 }

var filterMetric = regexp.MustCompile(`(?m)^scheduler_framework_extension_point_duration_seconds_(sum|count)\{extension_point="Filter",.*\} (\S+)$`)

func (n *node) schedulerTimes(t *testing.T) (total times) {
	t.Helper()
	// The scheduler makes up its certificate.
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	var page []byte
	n.WaitFor(t, "the scheduler's metrics", func() error {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://127.0.0.1:10259/metrics", nil)
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		if page, err = io.ReadAll(response.Body); err == nil && !filterMetric.Match(page) {
			err = fmt.Errorf("%s, with no filter times", response.Status)
		}
		return err
	})
	for _, match := range filterMetric.FindAllSubmatch(page, -1) {
		value, err := strconv.ParseFloat(string(match[2]), 64)
		testkit.Must(t, err)
		if string(match[1]) == "sum" {
			total.filterSeconds += value
		} else {
			total.filterRuns += value
		}
	}
	return total
}

func (now times) since(before times) string {
	runs := now.filterRuns - before.filterRuns
	mean := time.Duration((now.filterSeconds - before.filterSeconds) / max(runs, 1) * float64(time.Second))
	return fmt.Sprintf("the scheduler's filter ran %.0f times, for %v each", runs, mean.Round(100*time.Microsecond))
}
