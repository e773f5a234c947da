package node

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/doctor"
	"github.com/fabricwire/fabricwire/internal/doctor/capture"
	"github.com/fabricwire/fabricwire/internal/grant"
	"github.com/fabricwire/fabricwire/internal/host/nodefs"
	"github.com/fabricwire/fabricwire/internal/host/wake"
	"github.com/fabricwire/fabricwire/internal/node/delivery"
	"github.com/fabricwire/fabricwire/internal/node/report"
	"github.com/fabricwire/fabricwire/internal/output/finding"
)

const (
	// versionTimeout keeps an API server that is away from delaying the specs for long.
	versionTimeout = 2 * time.Second
	// nriPatience lets a restart of the runtime pass. After it, NRI counts as turned off.
	nriPatience, nriInterval = 30 * time.Second, 6 * time.Second
)

// followDelivery feeds the loop what the container runtime can do for holders.
func (p *Plugin) followDelivery(ctx context.Context) (err error) {
	listens := false
	if p.env.NRISocket != "" {
		listens, _ = p.env.Files.Listening(nodefs.Name(p.env.NRISocket))
		p.tellNRI(listens)
		p.background(func(ctx context.Context) error { return p.followNRI(ctx, listens) })
	}
	configured, versionErr := p.judgeRuntime(ctx, listens)
	if p.env.Memlock, err = delivery.NewMemlock(p.env.Host.FS(), p.env.PluginDir(), configured.Memlock, p.env.MemlockHook); err != nil {
		return err
	}
	// This installs the hook, which would otherwise happen under the ledger's lock. What fails is reported below.
	_, _ = p.env.Memlock.Backstop(delivery.Status{}, p.env.LimitNeeds(p.env.State()))
	p.background(p.reportDelivery)
	if p.env.InjectNRI {
		return nil
	}
	specs := &delivery.CDI{Dir: p.env.CDIDir, NRISocket: p.env.NRISocket, StateDir: p.env.PluginDir(), View: p.env.PodUID + " " + p.bootID}
	tell := func(fault finding.Finding) { p.loop.tell(func(in *inputs) { in.delivery.Fault = fault }) }
	tell(specs.Judge(ctx, configured))
	p.background(func(ctx context.Context) error {
		for versionErr != nil && wake.Sleep(ctx, versionTimeout) {
			if configured, versionErr = p.judgeRuntime(ctx, listens); versionErr == nil {
				tell(specs.Judge(ctx, configured))
			}
		}
		// Most nodes have no cards, and their runtime is spared the probes.
		if p.await(ctx, func(s *State) bool { return len(s.Devices) > 0 }) {
			specs.Run(ctx, tell)
		}
		return nil
	})
	return nil
}

// await returns true once the State meets the condition, or false when ctx ends.
func (p *Plugin) await(ctx context.Context, condition func(*State) bool) bool {
	for state := p.env.State(); !condition(state); state = p.env.State() {
		select {
		case <-ctx.Done():
			return false
		case <-state.Replaced():
		}
	}
	return true
}

// judgeRuntime gives an error, with its best guess, if the Node could not be asked for the runtime's version.
func (p *Plugin) judgeRuntime(ctx context.Context, nriListens bool) (doctor.Delivery, error) {
	ctx, cancel := context.WithTimeout(ctx, versionTimeout)
	defer cancel()
	setup := doctor.Setup{CDIDir: p.env.CDIDir, InjectNRI: p.env.InjectNRI, RuntimeConfig: p.env.RuntimeConfig}
	object, err := p.env.Client.CoreV1().Nodes().Get(ctx, p.env.NodeName, metav1.GetOptions{})
	if err == nil {
		// The kubelet reports no version while it cannot reach the runtime.
		if runtime := object.Status.NodeInfo.ContainerRuntimeVersion; doctor.KnownRuntime(runtime) {
			setup.Runtime = runtime
		} else if strings.HasSuffix(runtime, "://Unknown") {
			err = fmt.Errorf("the Node gives it as %s", runtime)
		}
	}
	configured := doctor.JudgeDelivery(p.env.Host.FS(), setup, nriListens)
	if views, _ := capture.ViewsOf(p.env.Host.FS(), p.env.NRISocket); views != nil && views.Outdated {
		configured.Guessed = true
	}
	if err != nil {
		klog.FromContext(ctx).V(1).Info("Cannot read the runtime's version; will retry", "err", err)
		if configured.Undecided {
			configured.Guessed, configured.Fault = true, finding.New(finding.Error, "cdi-disabled",
				"containerd has no configuration file, so CDI is off if its version is below 2, and that cannot be read: %v", err).
				WithFix("Check that the node reaches the API server and that its runtime runs. The driver keeps asking.")
		}
	}
	return configured, err
}

func (p *Plugin) followNRI(ctx context.Context, has bool) error {
	for seen := time.Now(); wake.Tick(ctx, nriInterval); {
		connected := p.env.Runtime.Err() == nil
		if connected {
			seen = time.Now()
		}
		if now := connected || has && time.Since(seen) < nriPatience; now != has {
			has = now
			p.tellNRI(has)
		}
	}
	return nil
}

func (p *Plugin) tellNRI(has bool) {
	p.loop.tell(func(in *inputs) {
		in.delivery.NRI = has
		if p.env.InjectNRI {
			in.delivery.Fault = finding.Finding{}
		}
		if p.env.InjectNRI && !has {
			in.delivery.Fault = finding.New(finding.Error, "nri-unreachable",
				"pods would start without devices, because those are injected through NRI and nothing answers at %s", p.env.NRISocket).
				WithFix("Enable NRI in the container runtime.")
		}
	})
}

// reportDelivery tells the cluster why the node's holders would get less than they are due, until ctx ends.
func (p *Plugin) reportDelivery(ctx context.Context) error {
	for {
		state := p.env.State()
		var findings []finding.Finding
		if fault := state.Delivery.Fault; fault.Code != "" && len(state.Devices) > 0 {
			if fault.File != "" {
				fault.Message += " (" + fault.File + ")"
			}
			findings = append(findings, fault)
		} else {
			findings = p.env.Memlock.Findings(state.Delivery, p.env.LimitNeeds(state))
		}
		p.env.Reporter.Set("delivery", findings...)
		select {
		case <-ctx.Done():
			return nil
		case <-state.Replaced():
		case <-time.After(syncInterval):
		}
	}
}

// LimitNeeds returns the needs of each device's holder, under the terms that a limit gets.
func (e *Env) LimitNeeds(state *State) []delivery.Need {
	var needs []delivery.Need
	for _, d := range state.Host.Devices {
		if !state.Excludes(d.Name) {
			needs = append(needs, delivery.NeedOf(state.Host, d, state.LimitTerms(d.Name)))
		}
	}
	return needs
}

// WarnOfShortfall tells pods with these needs what they go without. It is for a node without NRI,
// where the plugin hears of no container.
func (e *Env) WarnOfShortfall(namespace string, pods []grant.Pod, needs []delivery.Need) {
	status := e.State().Delivery
	if status.NRI {
		return
	}
	for _, f := range e.Memlock.Findings(status, needs) {
		e.Events.WarnPods(namespace, pods, report.Reason(f.Code), f.Message+". "+f.Fix)
	}
	_, err := e.Memlock.Backstop(status, needs)
	if err != nil && slices.ContainsFunc(needs, func(n delivery.Need) bool { return n.HostNetwork }) {
		e.Events.WarnPods(namespace, pods, "HostNetworkNotChecked",
			fmt.Sprintf("this pod's network cannot be checked, because NRI is off and %v; %v", err, grant.ErrExclusiveNetns))
	}
}
