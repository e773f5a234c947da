package main

import (
	"cmp"
	"math"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fabricwire/fabricwire/internal/verify"
)

// verifyMemory makes the collector work harder on the largest clusters, where the heap would otherwise double.
const verifyMemory = 140 << 20

func newVerifyCommand() *cobra.Command {
	var (
		kube        kubeFlags
		options     verify.Options
		annotations []string
		cordon      bool
	)
	output := oneOf("table", "json")
	cmd := &cobra.Command{
		Use:   "verify [NODE...]",
		Short: "Send traffic through every free card, and name the ones that fail",
		Long: "Send traffic through every free card to another node, from restricted pods, and give a verdict on each.\n\n" +
			"The image needs fi_pingpong for EFA, or ibv_rc_pingpong, ib_write_bw and ib_write_lat. A job's own image is\n" +
			"best, since check runs in it too. The exit status is 1 if anything failed, or nothing could be tested.",
		Example: "  fabricwire verify --image registry.example/job:1\n" +
			"  fabricwire verify --image registry.example/job:1 --selector pool=training --cordon\n" +
			"  fabricwire verify --image registry.example/job:1 node-a node-b -o json",
		RunE: func(cmd *cobra.Command, nodes []string) (err error) {
			options.Nodes, options.Driver, options.Progress = nodes, kube.driverName, note
			if err := checkVerifyFlags(options); err != nil {
				return err
			}
			if options.Annotations, err = parseAnnotations("--annotation", annotations); err != nil {
				return err
			}
			if options.Client, err = kube.client(); err != nil {
				return err
			}
			if options.Config, err = kube.config().ClientConfig(); err != nil {
				return err
			}
			namespace, _, _ := kube.config().Namespace() // a bad kubeconfig has been reported
			options.Namespace = cmp.Or(options.Namespace, namespace)
			debug.SetMemoryLimit(verifyMemory)

			result, err := verify.Run(cmd.Context(), options)
			if err != nil {
				return err
			}
			if cordon {
				verify.Cordon(cmd.Context(), options.Client.CoreV1().Nodes(), result)
			}
			write := result.Print
			if output.value == "json" {
				write = result.WriteJSON
			}
			if err = write(cmd.OutOrStdout()); err == nil && result.Failed() {
				return errReported
			}
			return err
		},
	}
	flags := cmd.Flags()
	kube.register(flags)
	flags.StringVar(&kube.context, "context", "", "`name` of the kubeconfig's context")
	flags.StringVar(&options.Image, "image", "", "`image` that has the test programs")
	flags.StringVar(&options.AgentImage, "agent-image", "", "`image` from which the pods copy fabricwire; by default the node plugin's")
	flags.StringSliceVar(&options.PullSecrets, "image-pull-secret", nil, "`names` of the namespace's Secrets with which to pull the images")
	flags.StringVarP(&options.Namespace, "namespace", "n", "", "`namespace` for the test pods; by default the context's")
	flags.StringVarP(&options.Selector, "selector", "l", "", "test the nodes with these `labels`")
	flags.StringArrayVar(&annotations, "annotation", nil, "give the pods this `key=value`, such as a network for Multus; may be repeated")
	flags.Int64Var(&options.User, "run-as-user", verify.DefaultUser, "the pods' `uid`; -1 leaves it to the image, or to OpenShift")
	flags.Float64Var(&options.MinGbps, "min-gbps", 0, "also call a card slow below this `rate`, in Gb/s")
	flags.StringSliceVar(&options.Ignore, "ignore", nil, "let the errors of check with these `codes` pass")
	flags.BoolVar(&cordon, "cordon", false, "cordon the cards that are found bad, unless most have failed")
	flags.DurationVar(&options.StartTimeout, "start-timeout", verify.DefaultStartTimeout,
		"how long to wait for the pods; a tenth of it for one that cannot be scheduled or pulled")
	flags.DurationVar(&options.PairTimeout, "pair-timeout", verify.DefaultPairTimeout, "how long one run of a test program may take")
	flags.DurationVar(&options.Timeout, "timeout", 0, "how long the test may take; by default --start-timeout, 30 times --pair-timeout and 1s for each node")
	flags.DurationVar(&options.Lease, "lease", verify.DefaultLease, "how long the pods outlive this command if it is killed")
	flags.VarP(output, "output", "o", "form of the output")
	return cmd
}

func checkVerifyFlags(options verify.Options) error {
	_, selectorErr := labels.Parse(options.Selector)
	switch {
	case options.Image == "":
		return usagef("verify needs --image: the job's own, or one built from the target verify of fabricwire's Dockerfile")
	case options.Selector != "" && len(options.Nodes) > 0:
		return usagef("give either --selector or the names of nodes")
	case selectorErr != nil:
		return usagef("--selector: %w", selectorErr)
	case options.MinGbps < 0 || math.IsNaN(options.MinGbps):
		return usagef("--min-gbps must be 0 or more")
	case options.User < 1 && options.User != verify.ClusterUser:
		return usagef("--run-as-user must be -1, or a uid other than root's")
	case options.StartTimeout <= 0 || options.PairTimeout <= 0 || options.Timeout < 0:
		return usagef("--start-timeout, --pair-timeout and --timeout must be positive")
	case options.Lease < 5*time.Second:
		return usagef("--lease must be at least 5s")
	}
	return nil
}

func parseAnnotations(flag string, pairs []string) (map[string]string, error) {
	annotations := map[string]string{}
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		if !found || key == "" {
			return nil, usagef("%s %q is not key=value", flag, pair)
		}
		annotations[key] = value
	}
	return annotations, nil
}
