package workload

import (
	"reflect"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

// A Form says how much of a pod stands around a list of containers.
type Form int

// The forms.
const (
	// Custom is a custom resource's own fields or a chart's values, which only look like a pod spec.
	Custom Form = iota
	// Patch is part of a pod spec, as a Kustomize overlay has it.
	Patch
	// Whole is a pod spec.
	Whole
)

// builtinKinds hold a real PodSpec, and Kubernetes itself makes their pods.
var builtinKinds = map[string][]string{
	"v1":       {"Pod", "PodTemplate", "ReplicationController"},
	"apps/v1":  {"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"},
	"batch/v1": {"Job", "CronJob"},
}

// IsBuiltin reports whether o is one of Kubernetes' own workloads.
func (o Object) IsBuiltin() bool { return slices.Contains(builtinKinds[o.APIVersion], o.Kind) }

// Group returns the API group of a custom resource.
func (o Object) Group() string {
	group, _, _ := strings.Cut(o.APIVersion, "/")
	return group
}

func (p *Pod) findForm() {
	switch {
	// A policy's pattern has the shape of a pod spec, and makes no pod.
	case !p.Owner.IsBuiltin() && (!p.standsInTemplate() || !p.hasOnlyPodFields() || p.Owner.Group() == "kyverno.io"):
		p.Form = Custom
	case p.lacks() != "":
		p.Form, p.SignOfPatch = Patch, "has no "+p.lacks()
	default:
		p.Form = Whole
	}
}

// InPatchFile tells p that its file is a patch. A custom resource's does not show that by itself.
func (p *Pod) InPatchFile() {
	if p.Form == Whole {
		p.Form, p.SignOfPatch = Patch, "is in a file that a kustomization merges into others"
	}
}

// lacks names a field without which the API server would refuse the workload or its pods, or returns "".
func (p *Pod) lacks() string {
	switch {
	case p.Owner.APIVersion == "apps/v1" && p.Owner.Node.Get("spec", "selector") == nil:
		return "selector"
	case slices.ContainsFunc(p.Containers, func(c Container) bool { return c.Get("image") == nil }):
		return "image"
	case p.Owner.APIVersion == "batch/v1" && p.Spec.Get("restartPolicy") == nil:
		return "restartPolicy"
	}
	return ""
}

// standsInTemplate reports whether a custom resource has p where operators embed Kubernetes' own type: as the spec of
// a template, or under a name such as podSpec. A resource's own spec is never one.
func (p *Pod) standsInTemplate() bool {
	if p.Owner.Node == nil || p.Spec == p.Owner.Node || p.Spec.Parent == p.Owner.Node {
		return false
	}
	return p.Spec.Key == "spec" || strings.HasSuffix(strings.ToLower(p.Spec.Key), "podspec")
}

var (
	podFields       = sync.OnceValue(fieldsOf[corev1.PodSpec])
	containerFields = sync.OnceValue(fieldsOf[corev1.Container])
)

func fieldsOf[T any]() map[string]bool {
	names := map[string]bool{}
	for field := range reflect.TypeFor[T]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		names[name] = true
	}
	return names
}

func (p *Pod) hasOnlyPodFields() bool {
	only := func(n *source.Node, known map[string]bool) bool {
		return !slices.ContainsFunc(n.Children, func(field *source.Node) bool { return !known[field.Key] })
	}
	return only(p.Spec, podFields()) &&
		!slices.ContainsFunc(p.Containers, func(c Container) bool { return c.Get("name") == nil || !only(c.Node, containerFields()) })
}
