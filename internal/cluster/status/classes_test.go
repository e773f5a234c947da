package status

import (
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fabricwire/fabricwire/internal/testkit"
)

func TestCardsThatNoClassSelectsAreNotReady(t *testing.T) {
	client := cluster(t)
	classes := client.ResourceV1().DeviceClasses()
	testkit.Must(t, classes.Delete(t.Context(), "efa", metav1.DeleteOptions{}))
	wantIn(t, printed(t, client, Options{}), "gpu-2 NotReady 4 4 4 1 no DeviceClass selects its cards", "plugin Ready")

	_, err := classes.Create(t.Context(), decode[resourceapi.DeviceClass](t,
		`{metadata: {name: own}, spec: {selectors: [cel: {expression: 'device.driver in ["fabricwire.io"]'}]}}`), metav1.CreateOptions{})
	testkit.Must(t, err)
	wantIn(t, printed(t, client, Options{}), "gpu-2 Ready")
}
