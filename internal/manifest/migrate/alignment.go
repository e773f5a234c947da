package migrate

import (
	"errors"
	"fmt"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/align"
	"github.com/fabricwire/fabricwire/internal/manifest/claim"
	"github.com/fabricwire/fabricwire/internal/manifest/source"
	"github.com/fabricwire/fabricwire/internal/manifest/workload"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

type accelerator struct {
	resource string
	kind     align.Kind
	driver   string
}

// accelerators are the extended resources that AWS's device plugin pairs EFAs with. No claim stands for single cores.
var accelerators = []accelerator{
	{"nvidia.com/gpu", align.GPU, align.NVIDIA},
	{"amd.com/gpu", align.GPU, align.AMD},
	{api.Defaults()[api.Neuron], align.Neuron, ""},
	{"aws.amazon.com/neurondevice", align.Neuron, ""},
	{"aws.amazon.com/neuroncore", "", ""},
}

// alignAll moves containers' accelerators into their claims where it can, and warns of the others.
func (c *conversion) alignAll(pod *workload.Pod, demands []*demand) {
	// An init container shares devices with those after it in ways that one claim for both kinds cannot keep.
	sharing := false
	for _, container := range pod.Containers {
		sharing = sharing || container.Init && container.Asks(workload.EFAResource) != nil
		for _, accelerator := range accelerators {
			sharing = sharing || container.Init && container.Asks(accelerator.resource) != nil
		}
	}
	for _, d := range demands {
		for _, accelerator := range accelerators {
			asked := d.container.Asks(accelerator.resource)
			if asked == nil || d.count.IsZero() {
				continue
			}
			fix := "nothing, if the pod takes a whole node; else pass --align, to claim both together"
			if c.Align {
				err := errors.New("an init container has devices too")
				if !sharing && len(owners(demands)) > 1 && totalOf(demands) > claim.QuickCount {
					err = fmt.Errorf("several containers ask for more than %d EFAs between them", claim.QuickCount)
				} else if !sharing {
					err = c.align(pod, d, accelerator)
				}
				if err == nil {
					continue
				}
				fix = fmt.Sprintf("write the claims with `fabricwire template`; migrate cannot, because %v", err)
			}
			c.note("gpu-alignment", finding.Warning, asked.Line, fix,
				"%s keeps %s, and its EFAs are no longer aligned with those devices as AWS's device plugin did by itself", d.container, accelerator.resource)
		}
	}
}

func (c *conversion) align(pod *workload.Pod, d *demand, a accelerator) error {
	fields := d.container.Resource(a.resource)
	count, err := workload.CountOf(fields)
	switch {
	case err != nil:
		return err
	case a.kind == "":
		return errors.New("claims take whole Neuron devices")
	case count.Placeholder != "" || d.count.Placeholder != "":
		return errors.New("a count is not yet a number")
	case d.aligned:
		return errors.New("the container has two kinds of accelerator")
	}
	plan, err := c.Machine.Plan(align.Wish{
		Kind: a.kind, Count: count.Number, Driver: a.driver, AcceleratorClass: c.AcceleratorClass,
		NICs: d.count.Number, NICClass: c.Class, Fabric: device.EFA, Lenient: c.Lenient,
	})
	if err != nil {
		return err
	}
	if err := c.keepAcceleratorCount(pod, d.container, a.kind, count.Number); err != nil {
		return err
	}
	d.specs, d.fields, d.aligned, d.fixed = plan.Claims, append(d.fields, fields...), true, false
	c.noteMove(fields[0], plan)
	return nil
}

func (c *conversion) noteMove(at *source.Node, plan align.Plan) {
	c.note("accelerator-claim", finding.Warning, at.Line,
		"install that driver in place of the device plugin, and tolerate the nodes' "+at.Key+" taint yourself if they have one",
		"%s is now a claim for class %s, which needs its DRA driver", at.Key, plan.AcceleratorClass)
	for _, caveat := range plan.Caveats {
		c.note("gpu-alignment", finding.Warning, at.Line, "nothing, if that suits the job", "%s", caveat)
	}
}
