package cordon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

// CheckReason refuses a reason that could not be stored as it is.
func CheckReason(reason string) error {
	switch {
	case strings.TrimSpace(reason) == "":
		return errors.New("a cordon needs a reason")
	case len(reason) > MaxReason:
		return fmt.Errorf("the reason has %d bytes, and the limit is %d", len(reason), MaxReason)
	case !utf8.ValidString(reason):
		return errors.New("the reason is not UTF-8")
	}
	return nil
}

// Add puts cordons on a node in one write. Those that it has already stay, or get the new reason.
func Add(ctx context.Context, nodes typedcorev1.NodeInterface, node string, cordons Set) (*corev1.Node, error) {
	for _, name := range cordons.Names() {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return nil, fmt.Errorf("%q is not a device's name, such as pci-0000-4f-00-0", name)
		}
	}
	changes := map[string]*string{}
	for key, reason := range cordons.annotations() {
		if err := CheckReason(reason); err != nil {
			return nil, err
		}
		changes[key] = &reason
	}
	return annotate(ctx, nodes, node, changes)
}

// Remove takes these cordons off a node in one write, whatever their reasons, and leaves all others.
func Remove(ctx context.Context, nodes typedcorev1.NodeInterface, node string, cordons Set) (*corev1.Node, error) {
	changes := map[string]*string{}
	for key := range cordons.annotations() {
		changes[key] = nil
	}
	return annotate(ctx, nodes, node, changes)
}

func (s Set) annotations() map[string]string {
	all := map[string]string{}
	if s.Node != "" {
		all[NodeAnnotation] = s.Node
	}
	for name, reason := range s.Devices {
		all[DevicePrefix+name] = reason
	}
	return all
}

// annotate sends a merge patch, which touches only the keys that it names. A nil value deletes its key.
func annotate(ctx context.Context, nodes typedcorev1.NodeInterface, node string, changes map[string]*string) (*corev1.Node, error) {
	var patch struct {
		Metadata struct {
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.Annotations = changes
	encoded, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	patched, err := nodes.Patch(ctx, node, types.MergePatchType, encoded, metav1.PatchOptions{FieldManager: "fabricwire-cordon"})
	if err != nil {
		return nil, fmt.Errorf("change the cordons of node %s: %w", node, err)
	}
	return patched, nil
}
