package lint

import (
	"path"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

var (
	hostPathInfiniband = rule{"hostpath-infiniband", finding.Error, "remove the mount, and ask for devices with a claim or " + workload.EFAResource}
	needlessPrivilege  = rule{"needless-privilege", finding.Warning, "remove it, unless something other than the fabric needs it"}
	unusedClaim        = rule{"unused-claim", finding.Error, "name it under resources.claims of the container that needs the devices, or remove it"}
	undefinedClaim     = rule{"undefined-claim", finding.Error, "use a name from the pod's resourceClaims, and a request that the claim has"}
	bothAPIs           = rule{"both-apis", finding.Error, "keep the claim, and remove " + workload.EFAResource}
	missingHugePages   = rule{"missing-hugepages", finding.Warning, "add a limit such as hugepages-2Mi: 5120Mi, or set FI_EFA_USE_HUGE_PAGE=0"}
	smallShm           = rule{"small-shm", finding.Warning, "mount an emptyDir with medium: Memory at /dev/shm, with a sizeLimit well over 64Mi or none"}
)

// checkPod returns the fabrics that the pod uses.
func (l *linter) checkPod(pod *workload.Pod) workload.Fabric {
	if pod.IsNodeAgent() {
		return 0
	}
	l.checkReferences(pod)
	for _, volume := range pod.Spec.Items("volumes") {
		if host := workload.HostPath(volume); workload.IsVerbsPath(host) {
			l.reportHostPath(volume.Get("hostPath", "path"), volume, host)
		}
	}
	hostIPC := pod.Spec.Get("hostIPC").IsTrue()
	var all workload.Fabric
	for _, c := range pod.Containers {
		all |= l.catalog.Claimed(pod, c)
	}
	claimsEFAs := all&workload.EFA != 0
	for _, c := range pod.Containers {
		fabric := l.catalog.Claimed(pod, c)
		if legacy := c.Asks(workload.EFAResource); legacy != nil {
			if claimsEFAs {
				l.report(bothAPIs, legacy.Line,
					"%s asks for %s in a pod that also has a claim for EFAs, but a node serves only one kind at a time", c, workload.EFAResource)
			}
			fabric |= workload.EFA
		}
		all |= fabric
		l.checkAccess(pod, c, fabric)
		if fabric != 0 && !c.Init && !hostIPC {
			l.checkShm(pod, c)
		}
		if fabric&workload.EFA != 0 && !c.Init {
			l.checkHugePages(pod, c)
		}
	}
	return all
}

func (l *linter) reportHostPath(at, volume *source.Node, host string) {
	l.report(hostPathInfiniband, at.Line,
		"volume %q mounts the host's %s; one device there that the container may not open makes libfabric drop them all",
		workload.Short(volume.Text("name")), workload.Short(host))
}

// checkAccess looks at the ways around the driver: wider host mounts and privilege.
func (l *linter) checkAccess(pod *workload.Pod, c workload.Container, fabric workload.Fabric) {
	usesFabric := fabric != 0
	for _, mount := range pod.VerbsMounts(c) {
		volume := pod.Volumes[mount.Text("name")]
		switch host := workload.HostPath(volume); {
		case workload.IsVerbsPath(host):
			usesFabric = true
		case fabric != 0 || workload.IsVerbsPath(path.Join(host, mount.Text("subPath"))):
			usesFabric = true
			l.reportHostPath(mount, volume, path.Join(host, mount.Text("subPath")))
		}
	}
	if !usesFabric {
		return
	}
	for _, privilege := range c.Privileges() {
		what, why := workload.DescribePrivilege(privilege)
		l.report(needlessPrivilege, privilege.Line, "%s %s; %s", c, what, why)
	}
}

func (l *linter) checkReferences(pod *workload.Pod) {
	used := map[string]bool{}
	for _, c := range pod.Containers {
		for _, use := range c.Items("resources", "claims") {
			name, request := use.Text("name"), use.Text("request")
			used[name] = true
			if pod.Claims[name] == nil {
				l.report(undefinedClaim, use.Line, "%s names claim %q, which the pod does not have", c, workload.Short(name))
			} else if claim := l.catalog.Resolve(pod, pod.Claims[name]); claim != nil && request != "" {
				if _, ok := claim.Requests[request]; !ok {
					l.report(undefinedClaim, use.Line, "%s names request %q, which %s does not have", c, workload.Short(request), claim)
				}
			}
		}
	}
	for _, item := range pod.Spec.Items("resourceClaims") {
		if used[item.Text("name")] {
			continue
		}
		r := unusedClaim
		if l.catalog.FabricOfClaim(pod, item, "") == 0 {
			r = r.as(finding.Warning) // Some drivers serve the pod as a whole.
		}
		l.report(r, item.Line, "no container names claim %q, so its devices are reserved and no container gets them", workload.Short(item.Text("name")))
	}
}

func (l *linter) checkHugePages(pod *workload.Pod, c workload.Container) {
	for _, limits := range []*source.Node{c.Get("resources", "limits"), c.Get("resources", "requests"), pod.Resources.Get("limits")} {
		if limits != nil && slices.ContainsFunc(limits.Children, isHugePages) {
			return
		}
	}
	if !jobOf(settingsOf(c)).HugePagesOff() {
		l.report(missingHugePages, c.Line, "%s has EFAs but no huge pages, which libfabric uses for its buffers", c)
	}
}

func isHugePages(limit *source.Node) bool {
	quantity, known := workload.ParseQuantity(limit.Value)
	return strings.HasPrefix(limit.Key, "hugepages-") && (!known || !quantity.IsZero())
}

func (l *linter) checkShm(pod *workload.Pod, c workload.Container) {
	const runtimeDefault = 64 << 20
	for _, mount := range c.Items("volumeMounts") {
		switch path.Clean(mount.Text("mountPath")) {
		case "/dev":
			return
		case "/dev/shm":
			dir := pod.Volumes[mount.Text("name")].Get("emptyDir")
			if dir == nil {
				return
			}
			limit := dir.Get("sizeLimit")
			if medium := dir.Text("medium"); medium == "" {
				l.report(smallShm, dir.Line, "the /dev/shm of %s is on the node's disk, not in memory", c)
			} else if size, ok := workload.ParseQuantity(limit.Text()); ok && size.Sign() > 0 && size.CmpInt64(runtimeDefault) <= 0 {
				l.report(smallShm, limit.Line, "the /dev/shm of %s holds only %s, and ranks on one node talk through it", c, limit.Value)
			}
			return
		}
	}
	l.report(smallShm, c.Line, "%s has the runtime's 64 MiB /dev/shm, and ranks on one node talk through it", c)
}
