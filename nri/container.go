// Package nri makes each new container match its grant, through the container
// runtime's Node Resource Interface. It is a part of the node plugin, and no library.
package nri

import (
	"context"
	"slices"

	"github.com/containerd/nri/pkg/api"

	"github.com/fabricwire/fabricwire/cdi"
	"github.com/fabricwire/fabricwire/internal/grant"
)

// Container identifies a container by what the kubelet told the runtime. A
// pod's author can forge none of it.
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
}

// Source knows what each container is due. It is called concurrently.
type Source interface {
	// Due returns what c must have. An error refuses a new container.
	Due(ctx context.Context, c Container) (Due, error)
	// Adjusted is told of each holder that is let through, with the memlock limit
	// that was set for it, or 0. It must not block.
	Adjusted(c Container, memlock uint64)
	// Warn tells the owner of c's pod. It must not block.
	Warn(c Container, reason, message string)
}

// The reasons passed to [Source.Warn].
const (
	MemlockNotRaised = "MemlockNotRaised"
	DeviceChanged    = "DeviceChanged"
	ForeignDevices   = "ForeignDevices"
)

func describe(pod *api.PodSandbox, c *api.Container, showsCDINames bool) Container {
	out := Container{
		ID: c.GetId(), Name: c.GetName(),
		Namespace: pod.GetNamespace(), PodName: pod.GetName(), PodUID: pod.GetUid(),
		HostNetwork:   !slices.ContainsFunc(pod.GetLinux().GetNamespaces(), func(ns *api.LinuxNamespace) bool { return ns.GetType() == "network" }),
		Static:        pod.GetAnnotations()["kubernetes.io/config.source"] == "file",
		CDINamesKnown: showsCDINames || len(c.GetCDIDevices()) > 0,
		sandbox:       c.GetPodSandboxId(),
	}
	for _, d := range c.GetCDIDevices() {
		out.CDINames = append(out.CDINames, d.GetName())
	}
	return out
}
