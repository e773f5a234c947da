apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "fabricwire.fullname" . }}-node
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
data:
  mount-profiles.yaml: |
    {{- dict "profiles" (.Values.mountProfiles | default dict) | toYaml | nindent 4 }}
  devices.yaml: |
    {{- include "fabricwire.nodeConfig" . | nindent 4 }}
