{{- $name := printf "%s-node" (include "fabricwire.fullname" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
rules:
  {{- if include "fabricwire.servesClaims" . }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  {{- else }}
  # A node that served claims before withdraws its slices, and lets those claims' pods finish.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, delete]
  {{- end }}
  # Its Node gives the runtime's version, owns its slices, and has the label that says how many devices to expect.
  # list and watch follow its cordons, and the labels that choose its cards and its API.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  {{- if include "fabricwire.writesStatus" . }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [update]
  # From Kubernetes 1.36: this driver's entries, in claims allocated on the pod's own node.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: [{{ .Values.driverName }}]
    verbs: ["associated-node:update"]
  {{- end }}
  {{- if eq .Values.inject "nri" }}
  # Without CDI, only a pod's spec tells which of its containers name a claim.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  {{- end }}
  # Kubernetes applies these rules to claims only; the plugin applies them to limits.
  - apiGroups: [resource.k8s.io]
    resources: [devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- if .Values.admissionPolicy.enabled }}
  {{- include "fabricwire.confinedRule" $name | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}
