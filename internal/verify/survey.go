package verify

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/api/taintrule"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/output/natural"
	"github.com/fabricwire/fabricwire/internal/output/text"
)

// fewNodes is the most for which slices and pods are listed node by node, rather than all at once.
const fewNodes = 32

// surveyor reads what is free. It reduces each object as it arrives.
type surveyor struct {
	*run
	sources readiness.Sources
	offer   offer
	nodes   map[string]*nodeFacts
	// words interns the strings that most nodes have in common.
	words map[string]string
}

// survey returns the nodes to report on, in the order in which they are paired.
func (r *run) survey(ctx context.Context) ([]*site, error) {
	s := &surveyor{
		run: r, sources: readiness.Sources{Client: r.Client, Driver: readiness.Driver{Name: r.Driver}},
		nodes: map[string]*nodeFacts{}, words: map[string]string{},
	}
	for _, read := range []func(context.Context) error{s.readClasses, s.readRules, s.readNodes, s.readSlices, s.readClaims, s.readPods} {
		if err := read(ctx); err != nil {
			return nil, err
		}
	}
	var sites []*site
	unaided := map[string]bool{}
	for name, facts := range s.nodes {
		named := slices.Contains(r.Nodes, name)
		if facts.peer || !named && !s.offer.hasCards(facts) {
			continue
		}
		site := s.offer.site(facts)
		sites, unaided[site.Zone] = append(sites, site), unaided[site.Zone] || site.Verdict == ""
		delete(s.nodes, name)
	}
	for _, name := range r.Peers {
		if facts := s.nodes[name]; facts != nil && facts.peer && unaided[facts.zone] {
			if site := s.offer.site(facts); site.Verdict == "" {
				sites, unaided[site.Zone] = append(sites, site), false
			}
		}
	}
	slices.SortFunc(sites, func(a, b *site) int { return cmp.Or(cmp.Compare(a.model, b.model), natural.Compare(a.Name, b.Name)) })
	for i, site := range sites {
		site.pod = fmt.Sprintf("%s-%d", r.name(), i)
	}
	return sites, nil
}

func (s *surveyor) intern(word string) string {
	if known, seen := s.words[word]; seen {
		return known
	}
	s.words[word] = word
	return word
}

func (s *surveyor) readClasses(ctx context.Context) error {
	classes := map[string]*resourceapi.DeviceClass{}
	source := readiness.Select[*resourceapi.DeviceClass]("DeviceClasses", s.Client.ResourceV1().DeviceClasses(), "", "")
	_, err := source.Each(ctx, func(class *resourceapi.DeviceClass) { classes[class.Name] = class })
	s.offer.pools = slices.DeleteFunc(api.InstallOf(classes).Pools(), func(p api.Pool) bool { return p.Name == string(api.Neuron) })
	s.offer.classes = slices.Collect(maps.Keys(classes))
	return err
}

func (s *surveyor) readRules(ctx context.Context) error {
	source := readiness.Select[*resourceapi.DeviceTaintRule]("DeviceTaintRules", taintrule.Source{Client: s.Client}, "", "")
	_, err := source.Each(ctx, func(rule *resourceapi.DeviceTaintRule) {
		s.offer.rules = append(s.offer.rules, taintrule.Of(s.Driver, rule))
	})
	// The API server refuses before it says that it has no such kind.
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

func (s *surveyor) readNodes(ctx context.Context) error {
	nodes := s.Client.CoreV1().Nodes()
	if len(s.Nodes) == 0 {
		_, err := readiness.Select[*corev1.Node]("Nodes", nodes, s.Selector, "").Each(ctx, func(node *corev1.Node) {
			s.nodes[node.Name] = s.offer.factsOf(node)
		})
		if err != nil {
			return err
		}
		if len(s.nodes) == 0 && s.Selector != "" {
			return fmt.Errorf("no node has the labels %s", s.Selector)
		}
	}
	for i, name := range slices.Concat(s.Nodes, s.Peers) {
		if s.nodes[name] != nil {
			continue
		}
		peer := i >= len(s.Nodes)
		switch node, err := nodes.Get(ctx, name, metav1.GetOptions{}); {
		case err == nil:
			s.nodes[name] = s.offer.factsOf(node)
			s.nodes[name].peer = peer
		case !peer || !apierrors.IsNotFound(err):
			return fmt.Errorf("read node %s: %w", name, err)
		}
	}
	return nil
}

// places are the nodes to list objects for, where "" is all.
func (s *surveyor) places() []string {
	if len(s.nodes) > fewNodes {
		return []string{""}
	}
	return slices.Collect(maps.Keys(s.nodes))
}

func (s *surveyor) readSlices(ctx context.Context) error {
	for _, place := range s.places() {
		if _, err := s.sources.Slices(place).Each(ctx, s.addSlice); err != nil {
			return err
		}
	}
	return nil
}

func (s *surveyor) addSlice(slice *resourceapi.ResourceSlice) {
	facts := s.nodes[ptr.Deref(slice.Spec.NodeName, "")]
	if facts == nil {
		return
	}
	reduced := sliceFacts{Origin: api.OriginOf(slice), entries: make([]entry, 0, len(slice.Spec.Devices))}
	for _, d := range slice.Spec.Devices {
		if published := api.PublishedOf(d); published.IsCard() {
			reduced.entries = append(reduced.entries, entry{
				name: s.intern(d.Name), ibName: s.intern(ptr.Deref(d.Attributes["ibName"].StringValue, "")),
				pool: s.intern(api.PoolOf(d)), kind: s.intern(string(published.Type)), fault: published.Fault,
				index: int32(ptr.Deref(d.Attributes[api.IndexAttribute].IntValue, 0)), shares: int16(published.Shares),
				servesLimits: published.ServesLimits,
			})
		}
	}
	facts.slices = append(facts.slices, reduced)
}

func (s *surveyor) readClaims(ctx context.Context) error {
	source := readiness.Select[*resourceapi.ResourceClaim]("ResourceClaims", s.Client.ResourceV1().ResourceClaims(""), "", "")
	_, err := source.Each(ctx, func(claim *resourceapi.ResourceClaim) {
		if claim.Status.Allocation == nil {
			return
		}
		holder := "held by claim " + claim.Namespace + "/" + claim.Name
		for _, result := range claim.Status.Allocation.Devices.Results {
			// A slice's pool has its node's name.
			if facts := s.nodes[result.Pool]; facts != nil && result.Driver == s.Driver && !ptr.Deref(result.AdminAccess, false) {
				facts.claimed[s.intern(result.Device)] = holder
			}
		}
	})
	return err
}

func (s *surveyor) readPods(ctx context.Context) error {
	maps.DeleteFunc(s.nodes, func(name string, facts *nodeFacts) bool {
		return !s.offer.hasCards(facts) && !slices.Contains(s.Nodes, name)
	})
	for _, place := range s.places() {
		where := fields.OneTermEqualSelector("spec.nodeName", place)
		if place == "" {
			where = fields.OneTermNotEqualSelector("spec.nodeName", "")
		}
		source := readiness.Select[*corev1.Pod]("pods", s.Client.CoreV1().Pods(""), "", where.String()+",status.phase!=Succeeded,status.phase!=Failed")
		if _, err := source.Each(ctx, s.addPod); err != nil {
			return err
		}
	}
	return nil
}

func (s *surveyor) addPod(pod *corev1.Pod) {
	facts := s.nodes[pod.Spec.NodeName]
	if facts == nil {
		return
	}
	facts.used[corev1.ResourcePods]++
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	// A limit that is served through DRA has a claim, and counts as that.
	if claimed := pod.Status.ExtendedResourceClaimStatus; claimed != nil {
		for _, mapping := range claimed.RequestMappings {
			delete(requests, corev1.ResourceName(mapping.ResourceName))
		}
	}
	for name := range facts.allocatable {
		if quantity := requests[name]; !quantity.IsZero() {
			facts.used[name] += quantity.Value()
		}
	}
}

// pluginImage returns an image of fabricwire that the nodes already have.
func (r *run) pluginImage(ctx context.Context) (string, error) {
	images := map[string]bool{}
	_, err := readiness.Sources{Client: r.Client}.DaemonSets("").Each(ctx, func(set *appsv1.DaemonSet) {
		images[set.Spec.Template.Spec.Containers[0].Image] = true
	})
	// Anyone can give a DaemonSet those labels, so there is no choosing among several.
	if err == nil && len(images) != 1 {
		err = fmt.Errorf("the node plugin's DaemonSets have %s", text.Count(len(images), "image"))
	}
	if err != nil {
		return "", fmt.Errorf("find fabricwire's image, or give it with --agent-image: %w", err)
	}
	return slices.Collect(maps.Keys(images))[0], nil
}
