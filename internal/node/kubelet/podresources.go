// Package kubelet reads the kubelet's own account of which pod has which device, and calls its sockets.
package kubelet

import (
	"context"
	"fmt"
	"net"
	"path"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/types"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/fabricwire/fabricwire/internal/host/nodefs"
)

const (
	timeout = 10 * time.Second
	// replyLimit is far above a full node's pods.
	replyLimit = 16 << 20
)

// Account is the answer of the pod-resources API.
type Account struct {
	// Offered are the healthy devices of all device plugins.
	Offered []*podresources.ContainerDevices
	// Pods leaves out ordinary init containers. A kubelet that has just restarted lists no pods.
	Pods []*podresources.PodResources
}

// Claims returns the claims in which pods have devices of a DRA driver, each once.
func (a Account) Claims(driver string) []types.NamespacedName {
	var names []types.NamespacedName
	ofDriver := func(held *podresources.ClaimResource) bool { return held.GetDriverName() == driver }
	for _, pod := range a.Pods {
		for _, container := range pod.GetContainers() {
			for _, claim := range container.GetDynamicResources() {
				name := types.NamespacedName{Namespace: claim.GetClaimNamespace(), Name: claim.GetClaimName()}
				if slices.ContainsFunc(claim.GetClaimResources(), ofDriver) && !slices.Contains(names, name) {
					names = append(names, name)
				}
			}
		}
	}
	return names
}

// PodResourcesSocket returns where the kubelet with that root directory tells which pod has what.
func PodResourcesSocket(kubeletDir string) string {
	return path.Join(kubeletDir, "pod-resources", "kubelet.sock")
}

// Ask returns the kubelet's account. The question also makes the kubelet forget the
// devices of pods that have ended. The error is [fs.ErrNotExist] if the node has no socket to ask at.
func Ask(ctx context.Context, node *nodefs.FS, kubeletDir string) (Account, error) {
	// Dialled here, since gRPC would turn the error into text.
	raw, err := node.Dial(nodefs.Name(PodResourcesSocket(kubeletDir)))
	if err != nil {
		return Account{}, err
	}
	defer func() { _ = raw.Close() }()
	conn, err := grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(replyLimit)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return raw, nil }))
	if err != nil {
		return Account{}, err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client := podresources.NewPodResourcesListerClient(conn)
	// In this order, a plugin that allocates and then stops shows in one of the two.
	offered, err := client.GetAllocatableResources(ctx, &podresources.AllocatableResourcesRequest{})
	if err != nil {
		return Account{}, fmt.Errorf("ask the kubelet for its devices: %w", err)
	}
	pods, err := client.List(ctx, &podresources.ListPodResourcesRequest{})
	if err != nil {
		return Account{}, fmt.Errorf("ask the kubelet for its pods' devices: %w", err)
	}
	return Account{Offered: offered.GetDevices(), Pods: pods.GetPodResources()}, nil
}
