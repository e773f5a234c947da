package verify

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/internal/verify/report"
	"github.com/fabricwire/fabricwire/internal/verify/verifytest"
)

// rehearse runs all that follows the start of the pods, on nodes a, b and so on. Each has a word
// of the picture, with a letter for each card: X for a silent one, and s for a slow one.
func rehearse(picture string, change func(*run, map[string]*verifytest.Pod)) *report.Report {
	r, pods := newRun(Options{}), map[string]*verifytest.Pod{}
	for i, letters := range strings.Fields(picture) {
		s := testOffer().site(idleNode(string(rune('a'+i)), len(letters)))
		s.pod, pods[s.Name] = s.Name, &verifytest.Pod{}
		for _, letter := range letters {
			pods[s.Name].Gbps = append(pods[s.Name].Gbps, map[rune]float64{'.': 100, 's': 40}[letter])
		}
		r.sites = append(r.sites, s)
	}
	r.attach = func(_ context.Context, pod string, in io.Reader, out io.Writer) error {
		return pods[pod].Serve(in, out)
	}
	if change != nil {
		change(r, pods)
	}
	r.takeInventories(context.Background())
	return r.report(r.exercise(context.Background()))
}

// gist has each node that has not passed, and each finding.
func gist(result *report.Report) string {
	var parts []string
	for _, node := range result.Nodes {
		if node.Verdict != report.Passed {
			parts = append(parts, fmt.Sprint(node.Name, " ", node.Verdict, "/", node.Cause))
		}
	}
	for _, f := range result.Findings {
		parts = append(parts, f.Code)
	}
	return cmp.Or(strings.Join(parts, ", "), "all pass")
}

func TestEachCauseIsNamed(t *testing.T) {
	type pods = map[string]*verifytest.Pod
	breakAttach := func(fails func(attempt int32) bool) func(*run, pods) {
		return func(r *run, _ pods) {
			var attempts atomic.Int32
			attach := r.attach
			r.attach = func(ctx context.Context, pod string, in io.Reader, out io.Writer) error {
				if pod == "b" && fails(attempts.Add(1)) {
					return errors.New("connection reset")
				}
				return attach(ctx, pod, in, out)
			}
		}
	}
	for name, c := range map[string]struct {
		picture string
		change  func(*run, pods)
		want    string
		says    string
		fails   bool
	}{
		"sound":    {".. ..", nil, "all pass", "4 cards passed, on 2 nodes in 1 round", false},
		"one node": {"....", nil, "all pass", "passed only with its own node's cards", false},
		"a card":   {".X ..", nil, "a failed/card", "no answer, with b card-1, b card-0", true},
		"a node":   {".. XX", nil, "b failed/node", "every tested card", true},
		"slow":     {".. s.", nil, "b slow/slow", "at best 40 Gb/s, where its peers' median is 100", true},
		"a floor": {".. .. s.", func(r *run, p pods) { r.MinGbps, p["c"].Gbps[0] = 90, 80 },
			"c slow/slow", "at best 80 Gb/s, below --min-gbps 90", true},
		"a floor for all": {". .", func(r *run, _ pods) { r.MinGbps = 400 },
			"a cannot-tell/fabric, b cannot-tell/fabric, every-pair-fails", "slower than --min-gbps 400", true},
		"everything": {"XX XX", nil, "a cannot-tell/fabric, b cannot-tell/fabric, every-pair-fails", "probably the security group", true},
		"zones": {". . . .", func(r *run, _ pods) {
			for i, s := range r.sites {
				s.Zone = fmt.Sprint("zone-", i%2)
			}
		}, "several-zones", "different zones (zone-0, zone-1)", false},
		"a container that cannot work": {".. .. XX", func(_ *run, p pods) {
			p["c"].Findings = []finding.Finding{finding.New(finding.Error, "memlock-low", "too low")}
		}, "c cannot-tell/check, memlock-low", "on c: fabricwire check: too low", true},
		"a program that cannot start": {"XX XX", func(_ *run, p pods) {
			p["a"].Failure, p["b"].Failure = "exit status 127", "exit status 127"
		}, "a cannot-tell/fabric, b cannot-tell/fabric, every-pair-fails", "not the network's", true},
		"a node whose processors are taken": {".. .. .. sX", func(_ *run, p pods) { p["d"].Starved = true },
			"d cannot-tell/busy", "may have held the test up", true},
		"time runs out while data moves": {".. .. .. XX", func(_ *run, p pods) {
			for _, pod := range p {
				pod.Receiving = true
			}
		}, "d cannot-tell/busy", "raise --pair-timeout", true},
		"a card that hears, and is not heard": {".. .. .. .X", func(_ *run, p pods) { p["d"].Receiving = true }, "d failed/card", "no answer", true},
		"a rail that is slower by design": {"..s ..s ..s ..s", func(_ *run, p pods) {
			for _, pod := range p {
				pod.LinkGbps = map[int]float64{0: 400, 1: 400, 2: 200}
			}
		}, "all pass", "12 cards passed", false},
		"a link that has trained down": {".. .s", func(_ *run, p pods) {
			p["a"].LinkGbps, p["b"].LinkGbps = map[int]float64{0: 400, 1: 400}, map[int]float64{0: 400, 1: 200}
		}, "b slow/slow", "median is 100", true},
		"a claimed card is not in the pod": {".. ..", func(_ *run, p pods) { p["b"].Absent = map[int]bool{1: true} },
			"pod-failed", "the test pod did not get card-1", true},
		"a program's text": {".X ..", func(_ *run, p pods) { p["a"].Failure, p["b"].Failure = "\x1b[2J\n%s", "\x1b[2J\n%s" },
			"a failed/card", `\x1b[2J\n%s, with`, true},
		"a connection breaks once": {".. .. .. ..", breakAttach(func(n int32) bool { return n == 2 }), "all pass", "8 cards passed", false},
		"a pod is lost": {".. .. .. ..", breakAttach(func(n int32) bool { return n > 1 }),
			"b not-tested/pod, pod-failed", "6 cards passed, 2 not tested", true},
	} {
		result := rehearse(c.picture, c.change)
		var table strings.Builder
		testkit.Must(t, result.Print(&table))
		if got := gist(result); got != c.want || !strings.Contains(table.String(), c.says) || result.Failed() != c.fails {
			t.Errorf("%s: got %q, want %q and %q in:\n%s", name, got, c.want, c.says, &table)
		}
	}
}

func TestNothingTestedIsAFailure(t *testing.T) {
	if result := newRun(Options{}).report(0); !result.Failed() || gist(result) != "nothing-tested" {
		t.Errorf("got %+v", result)
	}
}

func TestJSONHasTheWholeReport(t *testing.T) {
	for _, want := range []*report.Report{rehearse(".X s. ..", nil), newRun(Options{}).report(0)} {
		var encoded bytes.Buffer
		var got report.Report
		testkit.Must(t, want.WriteJSON(&encoded))
		testkit.Must(t, json.Unmarshal(encoded.Bytes(), &got))
		if !reflect.DeepEqual(&got, want) {
			t.Errorf("got %+v from:\n%s", got, &encoded)
		}
	}
}

func TestCordonTakesExactlyTheBadCardsUnlessMostHaveFailed(t *testing.T) {
	for picture, want := range map[string][]string{
		".X s. ..": {"a/card-1", "b/card-0"}, "XX ..": {"a/card-0", "a/card-1"}, ".. ..": nil, "XX XX ..": nil, "XX XX": nil,
	} {
		result, nodes := rehearse(picture, nil), fake.NewClientset().CoreV1().Nodes()
		for _, node := range result.Nodes {
			_, err := nodes.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name}}, metav1.CreateOptions{})
			testkit.Must(t, err)
		}
		Cordon(t.Context(), nodes, result)
		list, err := nodes.List(t.Context(), metav1.ListOptions{})
		testkit.Must(t, err)
		var got []string
		for _, node := range list.Items {
			for _, name := range cordon.Of(node.Annotations).Names() {
				got = append(got, node.Name+"/"+name)
			}
		}
		refused := strings.Contains(gist(result), "cordon-refused")
		if !slices.Equal(got, want) || !slices.Equal(result.Cordoned, want) || refused != strings.HasPrefix(picture, "XX XX") {
			t.Errorf("%q: cordoned %q and reported %q, want %q: %s", picture, got, result.Cordoned, want, gist(result))
		}
	}
}
