package lab

import (
	"fmt"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/testkit"
)

// Offer is what the scheduler sees of a node's EFAs, whether or not pods hold them.
type Offer struct {
	// Claims counts the devices in slices that have no taint.
	Claims int
	// Limits is the allocatable EFAResource.
	Limits int
}

// Devices returns the devices in the node's slices of the driver.
func (n *Node) Devices(t T) (devices []resourcev1.Device) {
	t.Helper()
	list, err := n.lab.Client.ResourceV1().ResourceSlices().List(t.Context(), metav1.ListOptions{
		FieldSelector: resourcev1.ResourceSliceSelectorNodeName + "=" + n.Name + "," + resourcev1.ResourceSliceSelectorDriver + "=" + api.DefaultDriver,
	})
	testkit.Must(t, err)
	for _, slice := range list.Items {
		devices = append(devices, slice.Spec.Devices...)
	}
	return devices
}

// WaitForOffer waits until the node offers exactly that.
func (n *Node) WaitForOffer(t T, want Offer) {
	t.Helper()
	n.lab.WaitFor(t, fmt.Sprintf("%s to offer %+v", n.Name, want), func() error {
		allocatable := n.Object(t).Status.Allocatable[EFAResource]
		got := Offer{Limits: int(allocatable.Value())}
		for _, d := range n.Devices(t) {
			if len(d.Taints) == 0 {
				got.Claims++
			}
		}
		if got != want {
			return fmt.Errorf("it offers %+v", got)
		}
		return nil
	})
}
