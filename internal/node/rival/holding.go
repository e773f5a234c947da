package rival

import (
	"context"
	"slices"
	"strings"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/fabricwire/fabricwire/internal/node/kubelet"
)

const apiTimeout = 10 * time.Second

// verdict is what is known of a pod that the kubelet lists with claims.
type verdict struct {
	// released is what the API server said at asked, which spares it a question at each check.
	released bool
	asked    time.Time
	// ran is the last time at which the pod's sandbox may have run.
	ran time.Time
}

// noteSettled tells a kubelet that has heard from the API server by a pod that is not static, such as this plugin's own.
func (w *Watcher) noteSettled(account kubelet.Account) {
	fromAPI := func(pod *podresources.PodResources) bool { return !strings.HasSuffix(pod.GetName(), "-"+w.NodeName) }
	if !slices.ContainsFunc(account.Pods, fromAPI) {
		w.settled = time.Time{}
	} else if w.settled.IsZero() {
		w.settled = time.Now()
	}
}

// holding corrects the kubelet's list, which errs both ways. A kubelet that has just
// restarted lists no pods, and then adds them one by one. And one that cannot unprepare
// a claim, because its driver has been uninstalled, lists the pod for ever.
func (w *Watcher) holding(ctx context.Context, account kubelet.Account, before, listed []Holder) []Holder {
	sandboxes, seeing := w.Sandboxes()
	runs := func(h Holder) bool {
		return slices.Contains(sandboxes, types.NamespacedName{Namespace: h.Namespace, Name: h.Pod})
	}
	var holders []Holder
	verdicts := map[[5]string]verdict{}
	for _, h := range listed {
		if h.Driver == "" {
			holders = append(holders, h)
			continue
		}
		v, mayRun := w.verdicts[h.key()], !seeing || runs(h)
		if mayRun || v.ran.IsZero() {
			v.ran = time.Now()
		}
		if time.Since(v.asked) >= w.Delay {
			v.released, v.asked = w.released(ctx, h), time.Now()
		}
		verdicts[h.key()] = v
		// A force-deleted pod runs on after its claims are released. Without the runtime's word, they alone count.
		if runs(h) || !v.released && (mayRun || time.Since(v.ran) < w.Delay) {
			holders = append(holders, h)
		}
	}
	w.verdicts = verdicts

	complete := !w.settled.IsZero() && time.Since(w.settled) >= w.Delay
	for _, h := range before {
		same := func(l Holder) bool { return l.Namespace == h.Namespace && l.Pod == h.Pod }
		// A pod of that name which the kubelet lists without the devices is a new one.
		successor := func(pod *podresources.PodResources) bool {
			return pod.GetNamespace() == h.Namespace && pod.GetName() == h.Pod
		}
		lingers := runs(h) && !slices.ContainsFunc(account.Pods, successor)
		if !h.Unlisted() && !slices.ContainsFunc(listed, same) && (!complete || lingers) {
			holders = append(holders, h)
		}
	}
	slices.SortFunc(holders, compareHolders)
	return holders
}

// released reports whether the API server says that none of the claims is reserved for the pod any more.
func (w *Watcher) released(ctx context.Context, h Holder) bool {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	// A claim can also be reserved for a group of pods.
	mayBeIt := func(user resourceapi.ResourceClaimConsumerReference) bool {
		return user.Resource != "pods" || user.Name == h.Pod
	}
	for _, name := range h.Claims {
		claim, err := w.Claims.ResourceClaims(h.Namespace).Get(ctx, name, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) && (err != nil || slices.ContainsFunc(claim.Status.ReservedFor, mayBeIt)) {
			return false
		}
	}
	return true
}
