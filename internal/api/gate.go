package api

import corev1 "k8s.io/api/core/v1"

// What the controller keeps on a Node.
const (
	// GateTaint keeps pods off a node until its devices are ready.
	GateTaint = "fabricwire.io/not-ready"
	// GateLost is the value of a GateTaint that the controller added, which tells it from a start-up taint.
	GateLost = "lost"
	// FabricReady is true while the node has enough healthy devices.
	FabricReady corev1.NodeConditionType = "FabricReady"
)
