{{- $controller := .Values.controller }}
{{- $budget := $controller.podDisruptionBudget | default dict }}
{{- if and $controller.enabled $budget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "fabricwire.fullname" . }}-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
spec:
  # Unlike minAvailable, this lets a lone replica be evicted.
  maxUnavailable: {{ $budget.maxUnavailable | default 1 }}
  # A replica that does no work must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "fabricwire.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: controller
{{- end }}
