package main

import (
	"context"
	"math"

	"github.com/spf13/pflag"

	"github.com/fabricwire/fabricwire/internal/cluster/gate"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/verify"
	"github.com/fabricwire/fabricwire/internal/verify/report"
)

// gateFlags say how the controller tests a new node.
type gateFlags struct {
	verify      verify.Options
	annotations []string
	parallel    int
}

func (g *gateFlags) register(flags *pflag.FlagSet) {
	o := &g.verify
	flags.StringVar(&o.Image, "verify-image", "", "keep a new node closed until it has passed fabricwire verify with this `image`")
	flags.StringVar(&o.AgentImage, "verify-agent-image", "", "`image` from which the test pods copy fabricwire (required with --verify-image)")
	flags.StringVar(&o.Namespace, "verify-namespace", "", "`namespace` for the test pods (required with --verify-image)")
	flags.StringSliceVar(&o.PullSecrets, "verify-pull-secrets", nil, "`names` of that namespace's Secrets with which to pull the images")
	flags.IntVar(&g.parallel, "verify-parallel", 8, "`number` of nodes that are tested at one time")
	flags.Float64Var(&o.MinGbps, "verify-min-gbps", 0, "also fail a card below this `rate`, in Gb/s")
	flags.DurationVar(&o.StartTimeout, "verify-timeout", verify.DefaultStartTimeout, "how long to wait for the test pods, as verify's --start-timeout")
	flags.DurationVar(&o.PairTimeout, "verify-pair-timeout", verify.DefaultPairTimeout, "how long one run of a test program may take")
	flags.StringArrayVar(&g.annotations, "verify-annotation", nil, "give the test pods this `key=value`, such as a network for Multus; may be repeated")
	flags.Int64Var(&o.User, "verify-run-as-user", verify.DefaultUser, "the test pods' `uid`; -1 leaves it to the image, or to OpenShift")
	flags.StringSliceVar(&o.Ignore, "verify-ignore", nil, "let the errors of check with these `codes` pass")
}

func (g *gateFlags) check() (err error) {
	switch o := g.verify; {
	case o.Image == "":
		return nil
	case o.AgentImage == "" || o.Namespace == "":
		return usagef("--verify-image needs --verify-agent-image and --verify-namespace")
	case g.parallel < 1, o.StartTimeout <= 0, o.PairTimeout <= 0:
		return usagef("--verify-parallel, --verify-timeout and --verify-pair-timeout must be positive")
	case o.MinGbps < 0 || math.IsNaN(o.MinGbps):
		return usagef("--verify-min-gbps must be 0 or more")
	case o.User < 1 && o.User != verify.ClusterUser:
		return usagef("--verify-run-as-user must be -1, or a uid other than root's")
	}
	g.verify.Annotations, err = parseAnnotations("--verify-annotation", g.annotations)
	return err
}

// options returns nil if new nodes are not tested.
func (g *gateFlags) options(kube *kubeFlags, sources readiness.Sources) (*gate.Options, error) {
	if g.verify.Image == "" {
		return nil, nil
	}
	common := g.verify
	config, err := kube.config().ClientConfig()
	common.Config, common.Client, common.Driver = config, sources.Client, sources.Driver.Name
	test := func(ctx context.Context, node, peer string) (*report.Report, error) {
		options := common
		options.Nodes = []string{node}
		if peer != "" {
			options.Peers = []string{peer}
		}
		return verify.Run(ctx, options)
	}
	return &gate.Options{Test: test, Namespace: common.Namespace, Parallel: g.parallel}, err
}
