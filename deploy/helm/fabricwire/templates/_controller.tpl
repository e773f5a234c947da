{{/* What the pods of the controller and of its clean-up share. */}}
{{- define "fabricwire.controllerPod" -}}
{{- $controller := .Values.controller }}
{{- with $controller.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $controller.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $controller.affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with concat ($controller.tolerations | default list) ($controller.extraTolerations | default list) }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- end -}}

{{- define "fabricwire.controllerContainer" -}}
{{- $controller := .Values.controller }}
image: {{ include "fabricwire.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  # From the pod, so that it stays right when kustomize moves the manifest.
  - name: FABRICWIRE_NAMESPACE
    valueFrom:
      fieldRef: {fieldPath: metadata.namespace}
terminationMessagePolicy: FallbackToLogsOnError
{{- with $controller.resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end -}}
