package lint

import (
	"regexp"
	"slices"

	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/settings"
)

var notChecked = newRule("not-checked", finding.Info, "lint the pods that it makes, as with `kubectl get pods -o yaml | fabricwire lint -`")

const renderFirst = "lint the rendered manifest, such as the output of `kubectl kustomize`"

// A job is an object with its pods, and the places outside them where it asks for cards.
type job struct {
	workload.Object
	pods     []*workload.Pod
	mentions []workload.Mention
	// claims are the items of each resourceClaims that is in no pod.
	claims []*source.Node
}

func jobsOf(root *source.Node, inPatch bool) (jobs []*job) {
	byNode := map[*source.Node]*job{}
	jobOf := func(owner workload.Object) *job {
		if byNode[owner.Node] == nil {
			byNode[owner.Node] = &job{Object: owner}
			jobs = append(jobs, byNode[owner.Node])
		}
		return byNode[owner.Node]
	}
	pods := workload.Pods(root)
	isPod := map[*source.Node]bool{}
	for _, pod := range pods {
		if inPatch {
			pod.InPatchFile()
		}
		j := jobOf(pod.Owner)
		j.pods, isPod[pod.Spec] = append(j.pods, pod), true
	}
	for n, owner := range workload.Walk(root) {
		if n.Key == "resourceClaims" && !isPod[n.Parent] {
			j := jobOf(owner)
			j.claims = append(j.claims, n.Items()...)
		}
	}
	for mention := range workload.Mentions(root, pods) {
		if mention.Place != workload.InQuota {
			j := jobOf(mention.Owner)
			j.mentions = append(j.mentions, mention)
		}
	}
	return jobs
}

func (l *linter) checkJob(j *job) {
	l.environments = map[*source.Node]environment{}
	for _, pod := range j.pods {
		for _, c := range pod.Containers {
			l.environments[c.Node] = l.environmentOf(pod, c)
		}
	}
	var fabrics workload.Fabric
	for _, at := range j.mentions {
		if at.Place == workload.InField {
			fabrics |= workload.FabricOf(at.Resource)
			l.report(notChecked, at.Line, "%s has %s outside a pod spec's containers, so its pods were not checked", j.Object, at.Resource)
		} else {
			l.report(notChecked.withFix(renderFirst), at.Line, "%s has %s in a string or a patch, so its pods were not checked", j.Object, at.Resource)
		}
	}
	for _, item := range j.claims {
		if l.catalog.FabricOfClaim(&workload.Pod{Owner: j.Object}, item, "") != 0 {
			l.report(notChecked, item.Line, "%s has a claim for cards outside a pod spec, so its pods were not checked", j.Object)
		}
	}
	var withEFAs []*workload.Pod
	for _, pod := range j.pods {
		fabric := l.checkPod(pod)
		if fabrics |= fabric; fabric&workload.EFA != 0 && pod.Form == workload.Whole {
			withEFAs = append(withEFAs, pod)
		}
	}
	l.checkZones(withEFAs)
	// An MPI launcher has no device, but passes its settings to workers that do.
	shared := settings.Job{
		EFA: fabrics&workload.EFA != 0, Verbs: fabrics&workload.RDMA != 0,
		Collectives: slices.ContainsFunc(j.pods, l.usesCollectives), RDMARead: rdmaReadOf(withEFAs),
	}
	for _, pod := range j.pods {
		// Where the cards are asked for outside the pods, any container may get them.
		passesOn := len(j.mentions) > 0 || isLauncher(pod)
		for _, c := range pod.Containers {
			l.checkSettings(pod, c, shared, passesOn)
		}
	}
}

var launcherRole = regexp.MustCompile(`(?i)^(?:launcher|mpi-?master|mpi-?launcher)$`)

// isLauncher goes by the name of the pod's role, since its command may be a script in the image.
func isLauncher(pod *workload.Pod) bool {
	for n := range around(pod) {
		const most = 32 // fields of a role; each pod looks through them
		if launcherRole.MatchString(n.Key) || len(n.Children) <= most && launcherRole.MatchString(n.Text("name")) {
			return true
		}
	}
	return false
}
