{{/* The prefix of this release's objects. */}}
{{- define "fabricwire.fullname" -}}
{{- $usual := ternary .Release.Name (printf "%s-fabricwire" .Release.Name) (contains "fabricwire" .Release.Name) -}}
{{- .Values.fullnameOverride | default $usual | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "fabricwire.selectorLabels" -}}
app.kubernetes.io/name: fabricwire
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "fabricwire.labels" -}}
{{ include "fabricwire.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- range $key, $value := .Values.commonLabels }}
{{- if regexMatch "^(app[.]kubernetes[.]io/(name|instance|component|version)|fabricwire[.]io/nodes)$" $key }}
{{- fail (printf "commonLabels may not set %s, which is the chart's own" $key) }}
{{- end }}
{{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end -}}

{{/* Takes a list of the root context and maps of more labels, of which a later one wins. YAML allows no key twice. */}}
{{- define "fabricwire.labelsWith" -}}
{{- $labels := include "fabricwire.labels" (first .) | fromYaml }}
{{- range rest . }}{{ range $key, $value := . }}{{ $_ := set $labels $key $value }}{{ end }}{{ end }}
{{- toYaml $labels }}
{{- end -}}

{{- define "fabricwire.image" -}}
{{- with .Values.image -}}
{{- $repository := required "image.repository is not set, and no image of fabricwire is published: run 'make push REPOSITORY=HOST/NAME' in its source tree, then add '--set image.repository=HOST/NAME'" .repository -}}
{{- if regexMatch "[:@][^/]*$" (toString $repository) }}{{ fail (printf "image.repository %q ends in a tag or digest: give that as image.tag or image.digest" $repository) }}{{ end -}}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Helm reads a plain number as a float, which would print as 1.048576e+06. */}}
{{- define "fabricwire.memlock" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ int64 . }}{{ end -}}
{{- end -}}

{{- define "fabricwire.nodeSecurityContext" -}}
{{- if .Values.node.securityContext -}}
{{- if .Values.node.runAsRoot }}{{ fail "node.runAsRoot has no effect when node.securityContext is set: remove one of them" }}{{ end -}}
{{- toYaml .Values.node.securityContext -}}
{{- else -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
{{- if .Values.node.runAsRoot }}
runAsUser: 0
capabilities:
  drop: [ALL]
{{- else }}
runAsNonRoot: true
capabilities:
  drop: [ALL]
  # The kubelet's plugin directories, the CDI directory and the NRI socket belong to root.
  add: [DAC_OVERRIDE]
{{- end -}}
{{- end -}}
{{- end -}}

{{/* Host directories that the driver writes to. They keep their paths, which it passes on to the kubelet and the runtime. */}}
{{- define "fabricwire.hostDirectories" -}}
plugins-registry: {{ printf "%s/plugins_registry" .Values.paths.kubelet | clean | quote }}
plugin: {{ printf "%s/plugins/%s" .Values.paths.kubelet .Values.driverName | clean | quote }}
cdi: {{ clean .Values.paths.cdi | quote }}
{{- with .Values.paths.nriSocket }}
nri: {{ dir . | quote }}
{{- end }}
{{- end -}}

{{/* Host paths that the init container reads. Every node has the first two, so the kubelet makes nothing for them. */}}
{{- define "fabricwire.hostViews" -}}
{{- if .Values.hostViews.enabled }}
- {path: /etc, type: Directory}
- {path: /var/log, type: Directory}
{{- range $type, $paths := dict "FileOrCreate" .Values.hostViews.files "DirectoryOrCreate" .Values.hostViews.directories }}
{{- range $paths }}
{{- if not (regexMatch "^/(etc|var/log)(/|$)" (clean .)) }}
- {path: {{ clean . | quote }}, type: {{ $type }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{/*
A policy knows its subject by a verb in the subject's ClusterRole that allows nothing. That holds wherever the rights go, as when
kustomize moves or renames the service account, which it does not do inside an expression. The prefix keeps
kustomize from taking the name for a reference to a ConfigMap, which it would rename too.
*/}}
{{- define "fabricwire.confinedRule" -}}
# This allows nothing. The admission policies apply to the service accounts that have it.
- apiGroups: [fabricwire.io]
  resources: [policies]
  resourceNames: [for-{{ . }}]
  verbs: [obey]
{{- end -}}

{{/* The usual name spares the authorizer. An account that has a verb which no role names has a wildcard, and is an administrator's. */}}
{{- define "fabricwire.isConfined" -}}
request.userInfo.username == "system:serviceaccount:{{ .namespace }}:{{ .name }}" ||
request.userInfo.username.startsWith("system:serviceaccount:") &&
authorizer.group("fabricwire.io").resource("policies").name("for-{{ .name }}").check("obey").allowed() &&
!authorizer.group("fabricwire.io").resource("policies").name("for-{{ .name }}").check("anything").allowed()
{{- end -}}
