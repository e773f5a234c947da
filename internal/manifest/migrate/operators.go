package migrate

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fabricwire/fabricwire/internal/manifest/align"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

// The API groups of operators that do more with a pod spec than pass it on.
const (
	kubeRay         = "ray.io"
	kubeflowTrainer = "trainer.kubeflow.org"
	knative         = "serving.knative.dev"
	volcano         = "batch.volcano.sh"
)

// keepAcceleratorCount tells an operator that reads the number of accelerators from a container's limits what that
// number is. It returns an error if the limit has to stay.
func (c *conversion) keepAcceleratorCount(pod *workload.Pod, container workload.Container, kind align.Kind, count int) error {
	switch pod.Owner.Group() {
	case kubeflowTrainer:
		if _, fixed := pod.Owner.Node.Get("spec", "mlPolicy", "torch", "numProcPerNode").Int(); !fixed {
			return errors.New("that limit tells Kubeflow Trainer a node's number of processes, unless mlPolicy.torch.numProcPerNode is a number")
		}
	case kubeRay:
		// Ray runs in the first container of a group's template, and not in a RayJob's submitter.
		if container.Node == pod.Containers[0].Node && pod.Spec.Parent.Key == "template" {
			return c.setRayGPUs(pod.Spec.Parent.Parent, kind, count)
		}
	}
	return nil
}

// setRayGPUs gives a head or worker group the number by which Ray schedules tasks, and scales up from no replicas.
func (c *conversion) setRayGPUs(group *source.Node, kind align.Kind, count int) error {
	params := group.Get("rayStartParams")
	gpus := source.Field("num-gpus", source.String(strconv.Itoa(count)))
	switch {
	case kind == align.GPU && params.Get("num-gpus") != nil:
		return nil
	case kind != align.GPU || group.Kind != source.Mapping || group.Get("resources") != nil || params != nil && params.Kind != source.Mapping:
		return errors.New("KubeRay tells Ray of the accelerators by that limit")
	case params == nil:
		c.edit.Add(group, source.Field("rayStartParams", source.Map(gpus)))
	default:
		c.edit.Add(params, gpus)
	}
	return nil
}

// noteScheduler warns of a scheduler other than Kubernetes' own. Every scheduler counts limits, but not all allocate claims.
func (c *conversion) noteScheduler(pod *workload.Pod, line int) {
	name := cmp.Or(pod.Spec.Text("schedulerName"), pod.Owner.Node.Text("spec", "schedulerName"))
	if pod.Owner.Group() == volcano {
		name = cmp.Or(name, "volcano")
	}
	if name != "" && name != corev1.DefaultSchedulerName {
		c.note("check-scheduler", finding.Warning, line, "check that its release has DRA, and that this is turned on; or keep the limit",
			"the scheduler %q must allocate the claim, or the pod never starts", workload.Short(name))
	}
}

func (c *conversion) noteOperator(owner workload.Object, line int) {
	if owner.IsBuiltin() {
		return
	}
	fix := "check with `kubectl apply --dry-run=server -o yaml` that resourceClaims is still there"
	if strings.HasPrefix(owner.Kind, "Cluster") {
		fix += ", and create the claim template in each namespace where its pods run"
	}
	if owner.Group() == kubeflowTrainer {
		fix += "; a TrainJob that sets resourcesPerNode has to name the claim there"
	}
	c.note("check-operator", finding.Info, line, fix,
		"an operator for %s that predates claims drops them, and its pods start without EFAs", workload.Short(owner.Kind))
}
