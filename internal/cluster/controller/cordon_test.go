package controller

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api/cordon"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// wantCondition lets time pass, and checks a node's condition.
func (f *fleet) wantCondition(after time.Duration, name, reason, says string) {
	f.Helper()
	time.Sleep(after)
	node, err := f.client.CoreV1().Nodes().Get(f.Context(), name, metav1.GetOptions{})
	testkit.Must(f, err)
	if got := (readiness.Driver{}).NodeOf(node).Condition; got.Reason != reason || !strings.Contains(got.Message, says) {
		f.Fatalf("%s has %s: %s; want %s: %s", name, got.Reason, got.Message, reason, says)
	}
}

func TestCordonShowsInTheConditionAndClosesNoNode(t *testing.T) {
	withFleet(t, 1, retaintAfter, func(f *fleet) {
		cordons := cordon.Set{Devices: map[string]string{"efa": "bad cable"}}
		_, err := cordon.Add(f.Context(), f.client.CoreV1().Nodes(), nodeName(0), cordons)
		testkit.Must(f, err)
		f.wantCondition(time.Second, nodeName(0), readiness.DevicesCordoned, "0 healthy devices, 1 expected: cordoned: efa (bad cable)")
		f.wantTainted(2*retaintAfter, 0)
		_, err = cordon.Remove(f.Context(), f.client.CoreV1().Nodes(), nodeName(0), cordons)
		testkit.Must(f, err)
		f.wantCondition(time.Second, nodeName(0), readiness.DevicesReady, "1 healthy device")
	})
}
