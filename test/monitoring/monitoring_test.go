// Package monitoring_test holds the alert rules and the dashboard to Prometheus's own tool.
package monitoring_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/fabricwire/fabricwire/internal/testkit"
	"github.com/fabricwire/fabricwire/test/lab"
)

const dir = "../../deploy/monitoring/"

func read(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(name)
	testkit.Must(t, err)
	return data
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, out)
	}
	return string(out)
}

// promtool unpacks Debian's package, since installing it would start a server.
func promtool(t *testing.T) string {
	t.Helper()
	if path, err := exec.LookPath("promtool"); err == nil {
		return path
	}
	unpacked, err := lab.Cached("promtool", func(dir string) error {
		// A new machine has no package lists. These are private, so that no root is needed.
		const script = `set -e; mkdir -p "$1/apt/partial"; cd "$1"
apt() { apt-get -o Dir::State::Lists="$PWD/apt" -o Dir::Cache="$PWD/apt" "$@"; }
apt update; apt download prometheus; apt download promtool || true
for package in *.deb; do dpkg-deb --extract "$package" all; done
mv all/usr/bin/promtool .; rm -r all apt *.deb`
		if out, err := exec.CommandContext(t.Context(), "sh", "-c", script, "sh", dir).CombinedOutput(); err != nil {
			return fmt.Errorf("put promtool on PATH, or let apt download it: %w\n%s", err, out)
		}
		return nil
	})
	testkit.Must(t, err)
	return filepath.Join(unpacked, "promtool")
}

func TestEveryAlertFiresAndIsDocumented(t *testing.T) {
	run(t, promtool(t), "test", "rules", dir+"alerts_test.yaml")
	tests, docs := string(read(t, dir+"alerts_test.yaml")), string(read(t, "../../docs/nodes.md"))
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllSubmatch(read(t, dir+"alerts.yaml"), -1) {
		if name := string(match[1]); !strings.Contains(tests, "- alertname: "+name+"\n") || !strings.Contains(docs, "| `"+name+"` |") {
			t.Errorf("%s lacks a test or a row in docs/nodes.md", name)
		}
	}
}

func TestDashboardQueriesAreValid(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	testkit.Must(t, json.Unmarshal(read(t, dir+"dashboard.json"), &dashboard))
	rules, queries := "groups:\n- name: dashboard\n  rules:\n", 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries++
			rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", queries, strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	file := filepath.Join(t.TempDir(), "rules.yaml")
	testkit.Must(t, os.WriteFile(file, []byte(rules), 0o600))
	if out := run(t, promtool(t), "check", "rules", file); queries == 0 || !strings.Contains(out, fmt.Sprint(queries, " rules found")) {
		t.Errorf("%d queries: %s", queries, out)
	}
}

func TestTheChartShipsTheSameFiles(t *testing.T) {
	tools, err := lab.Tool(t.Context(), "helm")
	testkit.Must(t, err)
	rendered := run(t, filepath.Join(tools, "helm"), "template", "fabricwire", "../../deploy/helm/fabricwire", "--kube-version=1.37.0", "--show-only=templates/monitoring.yaml",
		"--set=image.repository=lab.invalid/fabricwire", "--set=monitoring.podMonitor.enabled=true,monitoring.alerts.enabled=true,monitoring.dashboard.enabled=true,monitoring.labels.release=stack")
	type object struct {
		Kind     string
		Type     string
		Metadata struct {
			Name                string
			Labels, Annotations map[string]string
		}
		Spec map[string]any
		Data map[string]string
	}
	objects := map[string]object{}
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		var o object
		testkit.Must(t, yaml.Unmarshal([]byte(document), &o))
		objects[o.Kind] = o
		if selected := o.Kind != "Secret" && o.Kind != "ServiceAccount"; selected && o.Metadata.Labels["release"] != "stack" {
			t.Errorf("the %s lacks monitoring.labels", o.Kind)
		}
	}
	for document := range strings.SplitSeq(string(read(t, dir+"podmonitor.yaml")), "\n---\n") {
		var plain object
		testkit.Must(t, yaml.Unmarshal([]byte(document), &plain))
		charted := objects[plain.Kind]
		if charted.Metadata.Labels = nil; !reflect.DeepEqual(charted, plain) {
			t.Errorf("the chart has %+v, and podmonitor.yaml %+v", charted, plain)
		}
	}
	var rules object
	testkit.Must(t, yaml.Unmarshal(read(t, dir+"alerts.yaml"), &rules.Spec))
	if !reflect.DeepEqual(objects["PrometheusRule"].Spec, rules.Spec) {
		t.Errorf("the chart's rules differ from the file:\n%s", rendered)
	}
	if m := objects["ConfigMap"]; m.Data["fabricwire.json"] != string(read(t, dir+"dashboard.json")) || m.Metadata.Labels["grafana_dashboard"] != "1" {
		t.Errorf("the chart's dashboard is %+v", m)
	}
}
