package lab

import (
	"bytes"
	"encoding/json"
	"net/url"
	"os"
	"slices"

	"k8s.io/apimachinery/pkg/fields"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

const (
	auditLog    = logDir + "/audit.log"
	auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
- {level: Metadata, userGroups: ["system:serviceaccounts:` + DriverNamespace + `"]}
`
)

func (l *Lab) auditFlags(t T) []string {
	t.Helper()
	if !l.Options.Audit {
		return nil
	}
	const path = stateDir + "/audit-policy.yaml"
	testkit.Must(t, writeFile(path, []byte(auditPolicy)))
	return []string{"--audit-policy-file=" + path, "--audit-log-path=" + auditLog}
}

// APIRequest is a request that the API server received, whether or not it granted it.
type APIRequest struct {
	Verb, Resource, Name string
	URI                  string
}

// IsWrite is false for get, list and watch.
func (r APIRequest) IsWrite() bool { return r.Verb != "get" && !r.ReadsMany() }

// ReadsMany is true for list and watch.
func (r APIRequest) ReadsMany() bool { return slices.Contains([]string{"list", "watch"}, r.Verb) }

// Node returns the node to which the request's field selector confines it, or "".
func (r APIRequest) Node() string {
	if r.Resource == "nodes" {
		return r.Name // The API server takes it from a selector on metadata.name.
	}
	address, err := url.Parse(r.URI)
	if err != nil {
		return ""
	}
	selector, err := fields.ParseSelector(address.Query().Get("fieldSelector"))
	if err != nil {
		return ""
	}
	node, _ := selector.RequiresExactMatch("spec.nodeName")
	return node
}

// Requests returns all that a service account of the chart has asked so far, in order. It needs Options.Audit.
func (l *Lab) Requests(t T, serviceAccount string) (requests []APIRequest) {
	t.Helper()
	log, err := os.ReadFile(auditLog)
	testkit.Must(t, err)
	for line := range bytes.Lines(log) {
		var event struct {
			Verb, RequestURI string
			User             struct{ Username string }
			ObjectRef        struct{ Resource, Name string }
		}
		if !bytes.HasSuffix(line, []byte("\n")) {
			break // It is still being written.
		}
		testkit.Must(t, json.Unmarshal(line, &event))
		if event.User.Username == "system:serviceaccount:"+DriverNamespace+":"+serviceAccount {
			requests = append(requests, APIRequest{event.Verb, event.ObjectRef.Resource, event.ObjectRef.Name, event.RequestURI})
		}
	}
	return requests
}

// CheckPluginStaysOnItsNode fails unless the node plugin has watched both pods and ResourceSlices, and has confined
// every list and watch to its own node. It returns their number.
func (l *Lab) CheckPluginStaysOnItsNode(t T) (reads int) {
	t.Helper()
	watched := map[string]bool{}
	for _, r := range l.Requests(t, Release+"-node") {
		// Rules are few, and the API server cannot select them by node.
		if !r.ReadsMany() || r.Resource == "devicetaintrules" {
			continue
		}
		if reads++; r.Node() != NodeName {
			t.Fatalf("the node plugin reads beyond its node: %s %s", r.Verb, r.URI)
		}
		watched[r.Resource] = watched[r.Resource] || r.Verb == "watch"
	}
	if !watched["pods"] || !watched["resourceslices"] {
		t.Fatalf("the node plugin has not started all its watches, but only %v", watched)
	}
	return reads
}
