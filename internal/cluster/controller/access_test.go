package controller

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestControllerIsUnreadyWhileItIsRefused(t *testing.T) {
	for request, want := range map[string]string{
		"update leases": "may not use the Lease",
		"list events":   "may not read the nodes' Events",
		"patch nodes":   "may not update the conditions of Nodes",
	} {
		withFleet(t, 1, 0, func(f *fleet) {
			f.away.Store(true)
			time.Sleep(time.Minute)
			if err := f.access.Check(f.Context()); err != nil {
				f.Errorf("in an outage: %v", err)
			}
			f.forbidden.Store(request)
			f.away.Store(false)
			testkit.Must(f, f.client.ResourceV1().ResourceSlices().Delete(f.Context(), nodeName(0), metav1.DeleteOptions{}))
			time.Sleep(time.Minute)
			if err := f.access.Check(f.Context()); !strings.Contains(fmt.Sprint(err), want) {
				f.Errorf("without the right to %s: %v", request, err)
			}
			f.forbidden.Store("")
			time.Sleep(2 * time.Minute)
			testkit.Must(f, f.access.Check(f.Context()))
		})
	}
}
