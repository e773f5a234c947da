{{- define "fabricwire.monitoringMetadata" -}}
name: {{ include "fabricwire.fullname" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "fabricwire.labelsWith" (list . .Values.monitoring.labels) | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.podMonitor.enabled }}
{{- $token := printf "%s-metrics" (include "fabricwire.fullname" .) }}
---
# This account has no rights. It only makes Kubernetes fill the Secret, so that the chart renders the same each time.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $token }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $token }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: {{ $token }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "fabricwire.monitoringMetadata" . | nindent 2 }}
spec:
  {{- if not (contains "fabricwire" (include "fabricwire.fullname" .)) }}
  # The job is named after this object otherwise, and FabricwireDriverDown knows it by the word fabricwire.
  jobLabel: app.kubernetes.io/name
  {{- end }}
  selector:
    matchLabels:
      {{- include "fabricwire.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: node
  podMetricsEndpoints:
    - port: http
      interval: {{ .Values.monitoring.podMonitor.interval }}
      authorization:
        credentials: {name: {{ $token }}, key: token}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if .Values.monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "fabricwire.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fabricwire.monitoringMetadata" . | nindent 2 }}
    {{- if not (hasKey (include "fabricwire.labelsWith" (list . .Values.monitoring.labels) | fromYaml) "grafana_dashboard") }}
    grafana_dashboard: "1"
    {{- end }}
data:
  fabricwire.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
