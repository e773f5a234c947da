{{- $controller := .Values.controller }}
{{- $turnedOff := and (not $controller.enabled) .Release.IsUpgrade
  (lookup "apps/v1" "Deployment" .Release.Namespace (printf "%s-controller" (include "fabricwire.fullname" .))) }}
{{- if or $controller.enabled $turnedOff }}
{{- /* The controller cannot do this as it stops: its rights are deleted together with it. */}}
{{- $name := printf "%s-cleanup" (include "fabricwire.fullname" .) }}
{{- $hook := dict "helm.sh/hook" (ternary "post-delete" "post-upgrade" $controller.enabled) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $clusterWide := dict "name" $name "labels" (include "fabricwire.labels" . | fromYaml) "annotations" $hook }}
{{- $namespaced := merge (dict "namespace" .Release.Namespace) $clusterWide }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $namespaced | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- toYaml $clusterWide | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $namespaced | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
{{- range $kind, $metadata := dict "ClusterRole" $clusterWide "Role" $namespaced }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- toYaml (merge (dict "annotations" (dict "helm.sh/hook-weight" "1")) $namespaced) | nindent 2 }}
spec:
  backoffLimit: 3
  # A pod that cannot start must fail before Helm's time-out of 5 minutes, or Helm would leave these rights behind.
  activeDeadlineSeconds: 180
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        {{- include "fabricwire.labelsWith" (list . $controller.podLabels) | nindent 8 }}
        app.kubernetes.io/component: cleanup
      {{- with $controller.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "fabricwire.controllerPod" . | trim | nindent 6 }}
      containers:
        - name: cleanup
          args: [controller, --remove-conditions]
          {{- include "fabricwire.controllerContainer" . | trim | nindent 10 }}
{{- end }}
