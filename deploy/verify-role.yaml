# The rights that "fabricwire verify" needs, given here to a ServiceAccount in a namespace of its own.
# To give them to people, add those to the bindings' subjects.
apiVersion: v1
kind: Namespace
metadata:
  name: fabricwire-verify
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: verifier, namespace: fabricwire-verify}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: fabricwire-verify, namespace: fabricwire-verify}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [create, list, watch, deletecollection]}
  - {apiGroups: [""], resources: [pods/attach], verbs: [create, get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, list, deletecollection]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: fabricwire-verify, namespace: fabricwire-verify}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fabricwire-verify}
subjects:
  - {kind: ServiceAccount, name: verifier, namespace: fabricwire-verify}
---
# These tell which cards are free.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fabricwire-verify}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, resourceclaims, devicetaintrules], verbs: [list]}
  # Only to find fabricwire's image, without --agent-image.
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: fabricwire-verify}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fabricwire-verify}
subjects:
  - {kind: ServiceAccount, name: verifier, namespace: fabricwire-verify}
---
# Only for --cordon. It allows any change to a Node's labels, annotations and taints, so nobody is bound to it here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: fabricwire-verify-cordon}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
