{{/* Not empty if some node may serve claims. */}}
{{- define "fabricwire.servesClaims" -}}
{{- if or .Values.apiByNodeLabel (ne .Values.api "device-plugin") }}true{{ end -}}
{{- end -}}

{{/* Not empty if the driver writes claims' status. */}}
{{- define "fabricwire.writesStatus" -}}
{{- if .Values.claimStatus }}{{ include "fabricwire.servesClaims" . }}{{ end -}}
{{- end -}}

{{/* The extended resource of each class that has one. */}}
{{- define "fabricwire.resources" -}}
{{- range $name, $class := .Values.deviceClasses }}
{{- if and ($class).enabled ($class).extendedResourceName }}
{{ $name }}: {{ quote $class.extendedResourceName }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "fabricwire.resourceList" -}}
{{- $resources := include "fabricwire.resources" . | fromYaml }}
{{- $pairs := list }}
{{- range $class, $name := $resources }}{{ $pairs = append $pairs (printf "%s=%s" $class $name) }}{{ end }}
{{- if ne (len $resources) (values $resources | uniq | len) }}{{ fail "two deviceClasses have the same extendedResourceName" }}{{ end }}
{{- $offers := $pairs }}
{{- range .Values.pools }}{{ $offers = or $offers .extendedResourceName }}{{ end }}
{{- if and (not $offers) (eq .Values.api "device-plugin") }}
{{- fail "the device plugin has nothing to offer: give one of deviceClasses or pools an extendedResourceName" }}
{{- end }}
{{- join "," $pairs -}}
{{- end -}}

{{/* The device plugin reads no DeviceClass, so it is told what each one sets. Under api: dra it may still have pods. */}}
{{- define "fabricwire.apiArgs" -}}
- --takeover-delay={{ .Values.takeoverDelay }}
{{- if .Values.apiByNodeLabel }}
- --api-by-node-label
{{- end }}
{{- if ((.Values.deviceClasses).aws).enabled }}
- --dranet-attributes
{{- end }}
{{- range $class, $_ := include "fabricwire.resources" . | fromYaml }}
{{- with (get $.Values.deviceClasses $class).config }}
{{- $config := merge (dict "apiVersion" "fabricwire.io/v1alpha1" "kind" "DeviceConfig") . }}
{{- with .memlock }}{{ $_ := set $config "memlock" (include "fabricwire.memlock" .) }}{{ end }}
- {{ printf "--resource-config=%s=%s" $class (toJson $config) | quote }}
{{- end }}
{{- end }}
{{- end -}}
