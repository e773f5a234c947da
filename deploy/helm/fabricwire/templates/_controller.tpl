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

{{/* Where the controller runs the pods that test a new node, or nothing if it does not. */}}
{{- define "fabricwire.verifyNamespace" -}}
{{- $verify := .Values.controller.verify | default dict }}
{{- if $verify.image }}
{{- if not .Values.controller.enabled }}{{ fail "controller.verify.image needs controller.enabled" }}{{ end }}
{{- if eq ($verify.namespace | default "") .Release.Namespace }}
{{- fail "controller.verify.namespace cannot be the release's, in which a pod may take over its node: leave it empty, and the chart makes one" }}
{{- end }}
{{- $verify.namespace | default (printf "%s-gate" (include "fabricwire.fullname" .)) }}
{{- end }}
{{- end -}}

{{- define "fabricwire.verifyArgs" -}}
{{- $verify := .Values.controller.verify -}}
- {{ printf "--verify-image=%s" $verify.image | quote }}
- {{ printf "--verify-agent-image=%s" (include "fabricwire.image" .) | quote }}
- --verify-namespace={{ include "fabricwire.verifyNamespace" . }}
{{- range $verify.imagePullSecrets }}
- {{ printf "--verify-pull-secrets=%s" .name | quote }}
{{- end }}
{{- with $verify.minGbps }}
- --verify-min-gbps={{ . }}
{{- end }}
{{- with $verify.parallel }}
- --verify-parallel={{ int . }}
{{- end }}
{{- with $verify.timeout }}
- --verify-timeout={{ . }}
{{- end }}
{{- range $key, $value := $verify.podAnnotations }}
- {{ printf "--verify-annotation=%s=%s" $key $value | quote }}
{{- end }}
{{- end -}}
