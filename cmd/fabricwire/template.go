package main

import (
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fabricwire/fabricwire/device"
	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/manifest/align"
)

func newTemplateCommand() *cobra.Command {
	var (
		topology          topologyFlags
		wish              align.Wish
		gpus, neuron      int
		prefix, namespace string
	)
	fabric := oneOf("auto", string(device.EFA), string(device.InfiniBand), string(device.RoCE), string(device.IWARP))
	cmd := &cobra.Command{
		Use:   "template (--gpus N | --neuron N | --nics N)",
		Short: "Print claim templates for network cards, alone or with the accelerators next to them",
		Long: "Print ResourceClaimTemplates for EFAs or other RDMA cards, alone or with the accelerators next to them, and the\n" +
			"lines for the pod's spec. The topology is this host's, or that of --root, --simulate or --node.",
		Example: "  fabricwire template --simulate p5.48xlarge --gpus 2\n  fabricwire template --simulate p5.48xlarge --nics 32\n" +
			"  fabricwire template --node ip-10-0-1-7 --neuron 4 | kubectl apply -f -",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch given := cmd.Flags().Changed; {
			case given("gpus"):
				wish.Kind, wish.Count = align.GPU, gpus
			case given("neuron"):
				wish.Kind, wish.Count = align.Neuron, neuron
			}
			if wish.Kind != "" && wish.Count < 1 || cmd.Flags().Changed("nics") && wish.NICs < 1 {
				return usagef("counts start at 1; for a pod with no accelerator, give only --nics")
			}
			if wish.Lenient = topology.lenient(); fabric.value != "auto" {
				wish.Fabric = device.Type(fabric.value)
			}
			if problems := validation.IsDNS1123Label(prefix); prefix != "" && problems != nil {
				return usagef("--name: %s", strings.Join(problems, "; "))
			}
			if problems := validation.IsDNS1123Label(namespace); namespace != "" && problems != nil {
				return usagef("--namespace: %s", strings.Join(problems, "; "))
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
	flags.Var(fabric, "fabric", "type of the network cards; auto is EFA, or else the type with the most bandwidth")
	flags.StringVar(&wish.NICClass, "device-class", "", "`DeviceClass` of the network cards, if not efa.fabricwire.io or rdma.fabricwire.io")
	flags.StringVar(&prefix, "name", "", "start the templates' names with this `prefix`")
	flags.StringVarP(&namespace, "namespace", "n", "", "`namespace` of the templates")
	cmd.MarkFlagsOneRequired("gpus", "neuron", "nics")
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
	f.hardware.registerFilter(flags)
	f.kube.register(flags)
	flags.StringVar(&f.node, "node", "", "read the ResourceSlices of the cluster's node with this `name`")
	flags.StringVar(acceleratorClass, "accelerator-class", "", "`DeviceClass` of the accelerators, if not gpu.nvidia.com, gpu.amd.com, neuron.fabricwire.io or what the node has")
}

// lenient reports whether Karpenter may judge the claims, which it does only under DRANET's name.
func (f *topologyFlags) lenient() bool { return f.kube.driverName == api.DRANETDriver }

func (f *topologyFlags) read(ctx context.Context) (*align.Machine, error) {
	if f.node == "" {
		f.hardware.neuron = true
		snapshot, err := f.hardware.scan()
		return align.FromSnapshot(snapshot), err
	}
	if f.hardware.machine != "" || f.hardware.root != "/" {
		return nil, usagef("give only one of --root, --simulate and --node")
	}
	if !f.hardware.filter.Include.IsZero() || !f.hardware.filter.Exclude.IsZero() {
		return nil, usagef("--node takes no --include or --exclude: a node publishes only the cards that it has chosen")
	}
	client, err := f.kube.client()
	if err != nil {
		return nil, err
	}
	return align.FromNode(ctx, client, f.node, f.kube.driverName)
}
