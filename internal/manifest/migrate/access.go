package migrate

import (
	"slices"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// removeHostPaths takes /dev/infiniband out of a pod in which some containers, the holders, get devices properly.
func (c *conversion) removeHostPaths(pod *workload.Pod, holders map[*source.Node]bool) {
	if pod.IsNodeAgent() {
		return
	}
	for _, volume := range pod.Spec.Items("volumes") {
		if !workload.IsVerbsPath(workload.HostPath(volume)) {
			continue
		}
		if len(holders) == 0 && slices.ContainsFunc(pod.Containers, func(c workload.Container) bool { return c.OtherCardResources() != nil }) {
			c.leave(volume.Line, "remove it once fabricwire serves the pod's limit", "the hostPath /dev/infiniband of %s", pod.Owner)
			return
		}
		if len(holders) == 0 {
			c.leave(volume.Line, "add a limit for "+workload.EFAResource+", and run migrate again",
				"the hostPath /dev/infiniband of %s: the pod does not say how many devices it needs", pod.Owner)
			return
		}
		c.remove(volume, pod.Spec)
	}
	for _, container := range pod.Containers {
		for _, mount := range pod.VerbsMounts(container) {
			host := workload.HostPath(pod.Volumes[mount.Text("name")])
			switch {
			case workload.IsVerbsPath(host):
				c.remove(mount, container.Node)
				if !holders[container.Node] {
					c.note("lost-mount", finding.Warning, mount.Line, "if it uses the devices, name the pod's claim under its resources.claims",
						"%s loses its mount of /dev/infiniband and has no claim", container)
				}
			case holders[container.Node]:
				c.leave(mount.Line, "mount only what it needs from there",
					"a mount of the host's %s: it shows %s other pods' EFAs, but may be there for more", workload.Short(host), container)
			}
		}
	}
}

func (c *conversion) reviewPrivileges(pod *workload.Pod, holders map[*source.Node]bool) {
	for _, container := range pod.Containers {
		if !holders[container.Node] {
			continue
		}
		propagates := slices.ContainsFunc(container.Items("volumeMounts"), func(mount *source.Node) bool {
			return mount.Text("mountPropagation") == "Bidirectional"
		})
		for _, privilege := range container.Privileges() {
			what, why := workload.DescribePrivilege(privilege)
			switch {
			case !c.DropPrivileges:
				c.note("needless-privilege", finding.Warning, privilege.Line, "pass --drop-privileges, unless something other than the fabric needs it",
					"%s %s; %s", container, what, why)
			case propagates && privilege.Key == "privileged":
				c.leave(privilege.Line, "use HostToContainer, if that is enough", "privileged in %s: Kubernetes demands it for a Bidirectional mount", container)
			default:
				c.remove(privilege, container.Node)
			}
		}
	}
}
