package workload

import (
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

// A Mention is a use of a resource for cards outside the containers of any pod that was understood.
type Mention struct {
	*source.Node
	Owner    Object
	Resource string
	Place    Place
}

// A Place is where a Mention stands.
type Place int

// The places.
const (
	// InField is a key among a custom resource's own fields or a chart's values.
	InField Place = iota
	// InString is a manifest or a patch that is kept in a string.
	InString
	// InPatchPath is the path of a JSON patch.
	InPatchPath
	// InQuota is a bound on what others ask for.
	InQuota
)

var (
	cardResource = `(` + strings.ReplaceAll(regexp.QuoteMeta(EFAResource), "/", "(?:/|~1)") + `|rdma(?:/|~1)[\w.-]+)`
	embeddedKey  = regexp.MustCompile(`(?:^|[\s{,"'])` + cardResource + `["']?\s*:(?:\s|["'\d$])`)
	patchPath    = regexp.MustCompile(`/(?:limits|requests)/` + cardResource)
	wholeName    = regexp.MustCompile(`^(?:requests\.|limits\.)?` + cardResource + `$`)
	quotaKinds   = []string{"ResourceQuota", "LimitRange", "ClusterQueue", "Cohort", "Queue", "NodePool", "NodeOverlay"}
	labelKeys    = []string{"nodeSelector", "labels", "matchLabels", "nodeLabels", "annotations"}
)

// Mentions yields the first Mention of each resource in each object under root. The limits and requests of pods are none.
func Mentions(root *source.Node, pods []*Pod) iter.Seq[Mention] {
	understood := map[*source.Node]bool{}
	for _, pod := range pods {
		for _, c := range pod.Containers {
			understood[c.Get("resources", "limits")], understood[c.Get("resources", "requests")] = true, true
		}
	}
	delete(understood, nil)
	return func(yield func(Mention) bool) {
		type key struct {
			owner    *source.Node
			resource string
		}
		seen := map[key]bool{}
		for n, owner := range Walk(root) {
			resource, place := mentionIn(n, owner)
			if resource == "" || understood[n.Parent] || seen[key{owner.Node, resource}] {
				continue
			}
			seen[key{owner.Node, resource}] = true
			if !yield(Mention{n, owner, Short(strings.Replace(resource, "~1", "/", 1)), place}) {
				return
			}
		}
	}
}

func mentionIn(n *source.Node, owner Object) (resource string, place Place) {
	if n.Parent == nil || slices.Contains(labelKeys, n.Parent.Key) {
		return "", 0
	}
	key := resourceIn(n.Key, wholeName)
	switch isQuota := slices.Contains(quotaKinds, owner.Kind); {
	case isQuota && n.Key == "name":
		return resourceIn(n.Value, wholeName), InQuota
	case key != "" && (isQuota || key != n.Key):
		return key, InQuota
	case key != "" && n.Value != "0":
		return key, InField
	}
	if resource := resourceIn(n.Value, patchPath); resource != "" {
		return resource, InPatchPath
	}
	return resourceIn(n.Value, embeddedKey), InString
}

func resourceIn(text string, pattern *regexp.Regexp) string {
	if !strings.Contains(text, "efa") && !strings.Contains(text, "rdma") {
		return ""
	}
	if match := pattern.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}
