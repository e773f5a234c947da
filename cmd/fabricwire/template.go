package main

import (
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fabricwire/fabricwire/internal/manifest/align"
)

func newTemplateCommand() *cobra.Command {
	var (
		topology          topologyFlags
		wish              align.Wish
		gpus, neuron      int
		prefix, namespace string
	)
	cmd := &cobra.Command{
		Use:   "template (--gpus N | --neuron N)",
		Short: "Print claim templates for accelerators with the network cards next to them",
		Long: "Print ResourceClaimTemplates for accelerators with the EFAs or other RDMA cards next to them, and the lines\n" +
			"for the pod's spec. The topology is this host's, or that of --root, --simulate or --node.",
		Example: "  fabricwire template --simulate p5.48xlarge --gpus 2\n  fabricwire template --node ip-10-0-1-7 --neuron 4 | kubectl apply -f -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if wish.Kind, wish.Count = align.GPU, gpus; cmd.Flags().Changed("neuron") {
				wish.Kind, wish.Count = align.Neuron, neuron
			}
			if wish.Count < 1 || cmd.Flags().Changed("nics") && wish.NICs < 1 {
				return usagef("counts start at 1")
			}
			if problems := validation.IsDNS1123Label(prefix); prefix != "" && problems != nil {
				return usagef("--name: %s", strings.Join(problems, "; "))
			}
			machine, err := topology.read(cmd.Context())
			if err != nil {
				return err
			}
			plan, err := machine.Plan(wish)
			if err != nil {
				return err
			}
			for _, caveat := range plan.Caveats {
				note(caveat)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), plan.Manifest(prefix, namespace))
			return err
		},
	}
	flags := cmd.Flags()
	topology.register(flags, &wish.AcceleratorClass)
	flags.IntVar(&gpus, "gpus", 0, "`number` of GPUs for the pod")
	flags.IntVar(&neuron, "neuron", 0, "`number` of Neuron devices for the pod")
	flags.IntVar(&wish.NICs, "nics", 0, "`number` of network cards, if not those that go with the accelerators")
	flags.StringVar(&wish.NICClass, "device-class", "", "`DeviceClass` of the network cards, if not efa.fabricwire.io or rdma.fabricwire.io")
	flags.StringVar(&prefix, "name", "", "start the templates' names with this `prefix`")
	flags.StringVarP(&namespace, "namespace", "n", "", "`namespace` of the templates")
	cmd.MarkFlagsOneRequired("gpus", "neuron")
	cmd.MarkFlagsMutuallyExclusive("gpus", "neuron")
	return cmd
}

// topologyFlags say which machine claims are written for.
type topologyFlags struct {
	hardware hostFlags
	kube     kubeFlags
	node     string
}

func (f *topologyFlags) register(flags *pflag.FlagSet, acceleratorClass *string) {
	f.hardware.register(flags)
	f.kube.register(flags)
	flags.StringVar(&f.node, "node", "", "read the ResourceSlices of the cluster's node with this `name`")
	flags.StringVar(acceleratorClass, "accelerator-class", "", "`DeviceClass` of the accelerators, if not gpu.nvidia.com, neuron.fabricwire.io or what the node has")
}

func (f *topologyFlags) read(ctx context.Context) (*align.Machine, error) {
	if f.node == "" {
		f.hardware.neuron = true
		snapshot, err := f.hardware.scan()
		return align.FromSnapshot(snapshot), err
	}
	if f.hardware.machine != "" || f.hardware.root != "/" {
		return nil, usagef("give only one of --root, --simulate and --node")
	}
	client, err := f.kube.client()
	if err != nil {
		return nil, err
	}
	return align.FromNode(ctx, client, f.node, f.kube.driverName)
}
