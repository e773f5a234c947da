package lint

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/settings"
)

var (
	hostPathInfiniband = newRule("hostpath-infiniband", finding.Error, "remove the mount, and ask for devices with a claim or a limit such as "+workload.EFAResource)
	needlessPrivilege  = newRule("needless-privilege", finding.Warning, "remove it, unless something other than the fabric needs it")
	bothAPIs           = newRule("both-apis", finding.Error, "keep the claim, and remove the limit")
	missingHugePages   = newRule("missing-hugepages", finding.Warning, "add a limit such as hugepages-2Mi: 5120Mi, or set FI_EFA_USE_HUGE_PAGE=0")
	smallShm           = newRule("small-shm", finding.Warning, "mount an emptyDir with medium: Memory at /dev/shm, with a sizeLimit well over 64Mi or none")
)

// checkPod returns the fabrics that the pod uses.
func (l *linter) checkPod(pod *workload.Pod) workload.Fabric {
	if pod.IsNodeAgent() {
		return 0
	}
	var all, claimed workload.Fabric
	for _, c := range pod.Containers {
		claimed |= l.catalog.Claimed(pod, c)
	}
	fabrics := make([]workload.Fabric, len(pod.Containers))
	for i, c := range pod.Containers {
		fabrics[i] = l.catalog.Claimed(pod, c) | l.checkLimits(pod, c, claimed)
		all |= fabrics[i]
	}
	if all != 0 || !isMonitor(pod) {
		for _, volume := range pod.Spec.Items("volumes") {
			if host := workload.HostPath(volume); workload.IsVerbsPath(host) {
				l.reportHostPath(volume.Get("hostPath", "path"), volume, host)
			}
		}
		for i, c := range pod.Containers {
			l.checkAccess(pod, c, fabrics[i])
		}
	}
	if all == workload.Pooled {
		l.report(notChecked.withFix("put efa, ib or roce in the name of the pool or class"), pod.Spec.Line,
			"no class of %s tells the kind of its cards, so its settings, huge pages and zone were not checked", pod.Owner)
	}
	// What is written is wrong in any form, but only a whole pod spec shows what is missing.
	switch {
	case pod.Form == workload.Whole:
		l.checkReferences(pod)
		l.checkJointSearch(pod)
		l.checkMemory(pod, fabrics)
	case all != 0 && pod.Form == workload.Patch:
		l.report(notChecked.withFix(renderFirst), pod.Spec.Line, "%s %s, so it is a patch, and was not checked for what it lacks", pod.Owner, pod.SignOfPatch)
	case all != 0:
		l.report(notChecked, pod.Spec.Line, "the containers of %s are in no pod spec, so their memory and zone were not checked", pod.Owner)
	}
	return all
}

// isMonitor reports whether a pod is there to look at a node, and is privileged wherever it mounts the cards, so that it can open them all.
func isMonitor(pod *workload.Pod) bool {
	return pod.ChoosesItsNode() && !slices.ContainsFunc(pod.Containers, func(c workload.Container) bool {
		return pod.VerbsMounts(c) != nil && !c.Get("securityContext", "privileged").IsTrue()
	})
}

// checkLimits returns the fabrics for which a container has limits. Its pod has claims for those in claimed.
func (l *linter) checkLimits(pod *workload.Pod, c workload.Container, claimed workload.Fabric) (fabrics workload.Fabric) {
	for _, name := range append(c.OtherCardResources(), workload.EFAResource) {
		asked, fabric := c.Asks(name), workload.FabricOfResource(name)
		if asked == nil {
			continue
		}
		fabrics |= fabric
		// Each pool takes its own turns between the two kinds.
		if claimed&fabric != 0 && claimed&workload.Pooled == 0 && api.Defaults().Class(name) != "" {
			l.report(bothAPIs, asked.Line, "%s asks for %s in a pod that also has a claim for such cards, but a node serves only one kind at a time", c, name)
		}
		_, err := workload.CountOf(c.Resource(name))
		if err == nil && c.Get("resources", "limits", name) == nil && pod.Form == workload.Whole {
			err = errors.New("there is a request but no limit")
		}
		// A tool that fills in a template may have placeholders of its own.
		if err != nil && pod.Form != workload.Custom && !strings.ContainsAny(c.Resource(name)[0].Value+asked.Value, "${") {
			l.report(invalidCount.withFix("give the limit a whole number, and the request the same or none"), asked.Line,
				"the API server refuses %s in %s: %v", workload.Short(name), c, err)
		}
	}
	return fabrics
}

func (l *linter) checkMemory(pod *workload.Pod, fabrics []workload.Fabric) {
	hostIPC := pod.Spec.Get("hostIPC").IsTrue()
	for i, c := range pod.Containers {
		if fabrics[i] != 0 && !c.Init && !hostIPC {
			l.checkShm(pod, c)
		}
		if fabrics[i]&workload.EFA != 0 && !c.Init {
			l.checkHugePages(pod, c)
		}
	}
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

func (l *linter) checkHugePages(pod *workload.Pod, c workload.Container) {
	for _, limits := range []*source.Node{c.Get("resources", "limits"), c.Get("resources", "requests"), pod.Resources.Get("limits")} {
		if limits != nil && slices.ContainsFunc(limits.Children, isHugePages) {
			return
		}
	}
	if job := (settings.Job{Settings: byName(l.environments[c.Node].settings)}); !job.HugePagesOff() {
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
