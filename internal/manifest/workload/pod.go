// Package workload finds the pod specs in manifests of any kind, and tells what they ask of the fabric.
package workload

import (
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
)

// EFAResource is the extended resource of AWS's device plugin.
var EFAResource = api.Defaults()[api.EFA]

// An Object is the Kubernetes object that some part of a manifest belongs to.
type Object struct {
	// Node is nil for text outside any object, such as a chart's values or a patch.
	Node                              *source.Node
	APIVersion, Kind, Name, Namespace string
}

func (o Object) String() string {
	if o.Node == nil {
		return "the document"
	}
	if o.Name == "" {
		return "the " + Short(o.Kind)
	}
	return fmt.Sprintf("%s %q", Short(o.Kind), Short(o.Name))
}

// Short cuts a name that is longer than any that Kubernetes accepts, so that a report stays in proportion to its file.
func Short(name string) string {
	const longest = 253
	if len(name) <= longest {
		return name
	}
	return strings.ToValidUTF8(name[:longest], "") + "..."
}

// Walk yields every node under root with the innermost object around it. An object inside another, as in a List or
// an AppWrapper, inherits the name and namespace that it lacks. Statuses are left out, since they ask for nothing.
func Walk(root *source.Node) iter.Seq2[*source.Node, Object] {
	return func(yield func(*source.Node, Object) bool) {
		if root != nil {
			walk(root, Object{}, yield)
		}
	}
}

func walk(n *source.Node, o Object, yield func(*source.Node, Object) bool) bool {
	if n.Text("kind") != "" && n.Text("apiVersion") != "" {
		o.Node, o.APIVersion, o.Kind = n, n.Text("apiVersion"), n.Text("kind")
		metadata := n.Get("metadata")
		if name := metadata.Text("name"); name != "" {
			o.Name = name
		} else if prefix := metadata.Text("generateName"); prefix != "" {
			o.Name = strings.TrimRight(prefix, "-.")
		}
		if namespace := metadata.Text("namespace"); namespace != "" {
			o.Namespace = namespace
		}
	}
	if !yield(n, o) {
		return false
	}
	for _, child := range n.Children {
		if (n != o.Node || child.Key != "status") && !walk(child, o, yield) {
			return false
		}
	}
	return true
}

// A Pod is a pod spec, or what looks like one.
type Pod struct {
	Form Form
	// SignOfPatch says how a Patch shows, as in "has no image".
	SignOfPatch string
	Spec        *source.Node
	Resources   *source.Node // of the pod as a whole
	Owner       Object
	Containers  []Container
	// Claims and Volumes hold the items of resourceClaims and volumes by name.
	Claims, Volumes map[string]*source.Node
}

// Pods returns whatever has a list of containers under root.
func Pods(root *source.Node) []*Pod {
	var pods []*Pod
	for n, owner := range Walk(root) {
		containers := n.Items("containers")
		if main := n.Get("mainContainer"); main != nil { // as NVIDIA Dynamo has it
			containers = append([]*source.Node{main}, containers...)
		}
		if len(containers) == 0 || containers[0].Kind != source.Mapping {
			continue
		}
		pod := &Pod{Spec: n, Resources: n.Get("resources"), Owner: owner, Claims: byName(n.Items("resourceClaims")), Volumes: byName(n.Items("volumes"))}
		for _, c := range containers {
			pod.Containers = append(pod.Containers, Container{Node: c})
		}
		for _, c := range n.Items("initContainers") {
			pod.Containers = append(pod.Containers, Container{Node: c, Init: c.Text("restartPolicy") != "Always"})
		}
		pod.findForm()
		pods = append(pods, pod)
	}
	return pods
}

func byName(items []*source.Node) map[string]*source.Node {
	index := make(map[string]*source.Node, len(items))
	for _, item := range items {
		index[item.Text("name")] = item
	}
	return index
}

// HostPath returns the cleaned path of a hostPath volume, or "".
func HostPath(volume *source.Node) string {
	if p := volume.Text("hostPath", "path"); p != "" {
		return path.Clean(p)
	}
	return ""
}

// IsVerbsPath reports whether a cleaned path is /dev/infiniband or inside it.
func IsVerbsPath(p string) bool { return strings.HasPrefix(p+"/", "/dev/infiniband/") }

// IsNodeAgent reports whether p is itself a device plugin or DRA driver, which has reason to mount the host's devices.
func (p *Pod) IsNodeAgent() bool {
	return slices.ContainsFunc(p.Spec.Items("volumes"), func(volume *source.Node) bool {
		base := path.Base(HostPath(volume))
		return base == "device-plugins" || base == "plugins_registry"
	})
}

// VerbsMounts returns the mounts through which c sees the host's /dev/infiniband, alone or as part of /dev.
func (p *Pod) VerbsMounts(c Container) []*source.Node {
	var mounts []*source.Node
	for _, mount := range c.Items("volumeMounts") {
		host := HostPath(p.Volumes[mount.Text("name")])
		if host == "" {
			continue
		}
		host = path.Join(host, mount.Text("subPath"))
		if IsVerbsPath(host) || host == "/dev" && path.Clean(mount.Text("mountPath")) == "/dev" {
			mounts = append(mounts, mount)
		}
	}
	return mounts
}
