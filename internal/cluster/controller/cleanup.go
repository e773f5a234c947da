package controller

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/fabricwire/fabricwire/internal/api"
	"github.com/fabricwire/fabricwire/internal/cluster/readiness"
)

const controllerLabels = "app.kubernetes.io/name=fabricwire,app.kubernetes.io/component=controller"

// RemoveConditions takes FabricReady from every node, since without a controller it would keep its last value for good.
// It does nothing while the namespace has a controller: tools that apply Helm's hooks as plain objects run it at install.
func RemoveConditions(ctx context.Context, sources readiness.Sources, namespace string) error {
	logger := klog.FromContext(ctx)
	var installed string
	deployments := readiness.Select[*appsv1.Deployment]("the controller's Deployments", sources.Client.AppsV1().Deployments(namespace), controllerLabels, "")
	_, err := deployments.Each(ctx, func(deployment *appsv1.Deployment) {
		if deployment.DeletionTimestamp == nil {
			installed = deployment.Name
		}
	})
	if err != nil {
		return err
	}
	if installed != "" {
		logger.Info("Leaving the conditions, since a controller is installed", "deployment", klog.KRef(namespace, installed))
		return nil
	}

	var names []string
	_, err = sources.Nodes().Each(ctx, func(node *corev1.Node) {
		if sources.Driver.NodeOf(node).Condition.Type != "" {
			names = append(names, node.Name)
		}
	})
	if err != nil {
		return err
	}
	const patch = `{"status": {"conditions": [{"type": "` + api.FabricReady + `", "$patch": "delete"}]}}`
	errs := make([]error, len(names))
	workqueue.ParallelizeUntil(ctx, workers, len(names), func(i int) {
		_, err := sources.Client.CoreV1().Nodes().Patch(ctx, names[i], types.StrategicMergePatchType, []byte(patch),
			metav1.PatchOptions{FieldManager: component}, "status")
		if err != nil && !apierrors.IsNotFound(err) {
			errs[i] = fmt.Errorf("remove %s from node %s: %w", api.FabricReady, names[i], err)
		}
	})
	if err := errors.Join(append(errs, ctx.Err())...); err != nil {
		return err
	}
	logger.Info("Removed the condition", "condition", api.FabricReady, "nodes", len(names))
	return nil
}
