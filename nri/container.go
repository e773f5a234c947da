// Package nri makes each new container match its grant, through the container
// runtime's Node Resource Interface. It is a part of the node plugin, and no library.
package nri

import (
	"context"
	"slices"

	"github.com/containerd/nri/pkg/api"
	specs "tags.cncf.io/container-device-interface/specs-go"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/grant"
)

// Container identifies a container by what the kubelet told the runtime. A
// pod's author can forge none of it, except where that is said.
type Container struct {
	ID, Name                   string
	Namespace, PodName, PodUID string
	HostNetwork                bool
	// Static is true for a pod from the node's own manifests, which can have no claim.
	Static bool
	// CDINames are the devices that the kubelet asked for.
	CDINames []string
	// CDINamesKnown is false if the runtime may be leaving them out.
	CDINamesKnown bool
	// MountSources are set if the names are not known. A pod's author can forge these, with a hostPath.
	MountSources []string
	// Holdings are what a container from [Plugin.Running] was found to be due.
	Holdings []grant.Holding

	sandbox string
}

// Due is what a container must have. It is zero for one that holds no device.
type Due struct {
	cdi.Edits
	// Holdings are what the edits come from. They are set even if the edits cannot be had.
	Holdings []grant.Holding
	// ViaNRI is true if no spec carries the edits, so none can be out of date.
	ViaNRI bool
	// Unproven is true if the container is taken for a holder only because of a mount. It gets no node that it lacks.
	Unproven bool
	// Hook is the one that raises the limit where NRI does not, or nil.
	Hook *specs.Hook
}

// Gate is a mount that fails a container, since its source does not exist, unless this plugin has adjusted the container.
var Gate = cdi.Mount{
	HostPath:      "/proc/fabricwire-is-not-connected-to-NRI/so-this-container-may-not-start-yet",
	ContainerPath: "/var/run/fabricwire.io/gate",
}

// Source knows what each container is due. It is called concurrently.
type Source interface {
	// Due returns what c must have. An error refuses a new container.
	Due(ctx context.Context, c Container) (Due, error)
	// Baseline returns the memlock limit of a container that nothing adjusts.
	Baseline() grant.Baseline
	// Warn tells the owner of c's pod. It must not block.
	Warn(c Container, reason, message string)
}

// The reasons passed to [Source.Warn].
const (
	MemlockNotRaised = "MemlockNotRaised"
	MemlockNotInExec = "MemlockNotInExec"
	DeviceChanged    = "DeviceChanged"
	ForeignDevices   = "ForeignDevices"
)

func describe(pod *api.PodSandbox, c *api.Container, showsCDINames bool) Container {
	out := Container{
		ID: c.GetId(), Name: c.GetName(),
		Namespace: pod.GetNamespace(), PodName: pod.GetName(), PodUID: pod.GetUid(),
		HostNetwork:   usesHostNetwork(pod, c),
		Static:        pod.GetAnnotations()["kubernetes.io/config.source"] == "file",
		CDINamesKnown: showsCDINames || len(c.GetCDIDevices()) > 0,
		sandbox:       c.GetPodSandboxId(),
	}
	for _, d := range c.GetCDIDevices() {
		out.CDINames = append(out.CDINames, d.GetName())
	}
	if !out.CDINamesKnown {
		for _, mount := range c.GetMounts() {
			out.MountSources = append(out.MountSources, mount.GetSource())
		}
	}
	return out
}

// usesHostNetwork looks at both: containerd leaves the network namespace out of such
// a pod's sandbox and not of its containers, and CRI-O does the opposite.
func usesHostNetwork(pod *api.PodSandbox, c *api.Container) bool {
	isNetwork := func(ns *api.LinuxNamespace) bool { return ns.GetType() == "network" }
	own := c.GetLinux().GetNamespaces()
	return !slices.ContainsFunc(pod.GetLinux().GetNamespaces(), isNetwork) || len(own) > 0 && !slices.ContainsFunc(own, isNetwork)
}
