// Package verify sends traffic through every free card of a cluster, and names the cards that fail.
//
// A run surveys the cluster, starts a restricted pod with the free cards of each node, and has the pods run the
// rounds of package plan. Package agent is what runs in them, and package report is the result.
package verify

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/output/finding"
	"github.com/fabricwire/fabricwire/internal/verify/report"
)

// The defaults of Options.
const (
	DefaultStartTimeout = 10 * time.Minute
	DefaultPairTimeout  = 20 * time.Second
	DefaultLease        = time.Minute
	DefaultUser         = 65532
)

// ClusterUser leaves the pods' user to the image, or to a cluster that assigns one.
const ClusterUser = -1

// requestsInFlight is far below the seats that the API server's default priority levels give to one user.
const requestsInFlight = 8

// Options say what to test, and how. Zero values are defaults.
type Options struct {
	Config *rest.Config
	Client kubernetes.Interface
	// Driver is the DRA driver's name.
	Driver string

	// Nodes, or else Selector, choose the nodes. With neither, all that have cards are tested.
	Nodes    []string
	Selector string
	// Peers are sound nodes, the best first. In each zone that is tested, the first with free cards joins.
	Peers []string

	Namespace string
	// Image has the test programs, and AgentImage fabricwire. The latter is by default the node plugin's.
	Image, AgentImage string
	PullSecrets       []string
	Annotations       map[string]string
	// User is the pods' uid, or ClusterUser.
	User int64

	MinGbps float64
	// Ignore lists codes of fabricwire check that are no error.
	Ignore []string

	// StartTimeout bounds the wait for pods, and PairTimeout each run of a program.
	StartTimeout, PairTimeout time.Duration
	// Timeout bounds all but the survey and the clean-up. The default grows with the number of nodes.
	Timeout time.Duration
	// Lease is how long the run's objects outlive a process that is killed.
	Lease time.Duration

	// Progress is given one line at a time.
	Progress func(string)
}

var errTimeout = errors.New("the run's time is up")

// run is the state of one call of Run.
type run struct {
	Options
	// id is in the names and labels of the run's objects. The key is its secret.
	id, key string
	sites   []*site
	attach  attachFunc
	notes   notes

	progressMu   sync.Mutex
	lastLine     string
	lastProgress time.Time
}

func newRun(o Options) *run {
	o.Driver, o.User = cmp.Or(o.Driver, api.DefaultDriver), cmp.Or(o.User, DefaultUser)
	o.StartTimeout, o.PairTimeout = cmp.Or(o.StartTimeout, DefaultStartTimeout), cmp.Or(o.PairTimeout, DefaultPairTimeout)
	o.Lease = cmp.Or(o.Lease, DefaultLease)
	r := &run{Options: o, id: strings.ToLower(rand.Text()[:8]), key: rand.Text()}
	r.attach = r.attachToPod
	return r
}

// Run tests the cards. It returns an error only if the test could not be made, and has removed its objects either way.
func Run(ctx context.Context, options Options) (*report.Report, error) {
	r := newRun(options)
	if err := r.prepare(ctx); err != nil {
		return nil, err
	}
	rounds := 0
	if wanted := r.pending(); len(wanted) > 0 {
		r.Timeout = cmp.Or(r.Timeout, r.StartTimeout+30*r.PairTimeout+time.Duration(len(wanted))*time.Second)
		var err error
		if rounds, err = r.test(ctx); err != nil {
			return nil, err
		}
	}
	return r.report(rounds), nil
}

// prepare only reads.
func (r *run) prepare(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	if err := r.checkRights(ctx); err != nil {
		return err
	}
	if r.sites, err = r.survey(ctx); err != nil || r.AgentImage != "" || len(r.pending()) == 0 {
		return err
	}
	r.AgentImage, err = r.pluginImage(ctx)
	return err
}

func (r *run) test(parent context.Context) (rounds int, err error) {
	ctx, abort := context.WithCancelCause(parent)
	defer abort(nil)
	ctx, cancel := context.WithTimeoutCause(ctx, r.Timeout, errTimeout)
	defer cancel()

	defer r.cleanUp(context.WithoutCancel(parent))
	owner, release, err := r.holdLease(ctx, abort)
	if err == nil {
		defer release()
		err = r.startPods(ctx, owner)
	}
	if err == nil {
		r.takeInventories(ctx)
		rounds = r.exercise(ctx)
	}
	switch cause := context.Cause(ctx); {
	case parent.Err() != nil:
		return 0, errors.New("interrupted")
	case errors.Is(cause, errTimeout):
		r.notes.add(finding.New(finding.Error, "timed-out", "the run was cut short after %s", r.Timeout).WithFix("Raise --timeout, or test fewer nodes at once."), "")
		return rounds, nil
	default:
		return rounds, cmp.Or(cause, err)
	}
}

// pending returns the sites that have cards to test, and no reason yet why they cannot be.
func (r *run) pending() (sites []*site) {
	for _, s := range r.sites {
		if s.Verdict == "" {
			sites = append(sites, s)
		}
	}
	return sites
}

func (r *run) say(format string, args ...any) {
	r.progressMu.Lock()
	defer r.progressMu.Unlock()
	if line := fmt.Sprintf(format, args...); line != r.lastLine && r.Progress != nil {
		r.lastLine, r.lastProgress = line, time.Now()
		r.Progress(line)
	}
}

// mention is say for a count that changes often.
func (r *run) mention(format string, args ...any) {
	r.progressMu.Lock()
	due := time.Since(r.lastProgress) > 5*time.Second
	r.progressMu.Unlock()
	if due {
		r.say(format, args...)
	}
}
