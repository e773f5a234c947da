{{/* The APIs that get a DaemonSet, the default first. */}}
{{- define "fabricwire.apis" -}}
{{- concat (list .Values.api) (ternary (list "dra" "device-plugin") list (eq true .Values.apiByNodeLabel)) | uniq | toYaml -}}
{{- end -}}

{{/* Not empty if some node may serve claims. */}}
{{- define "fabricwire.servesClaims" -}}
{{- if has "dra" (include "fabricwire.apis" . | fromYamlArray) }}true{{ end -}}
{{- end -}}

{{/* Not empty if the driver writes claims' status. */}}
{{- define "fabricwire.writesStatus" -}}
{{- if .Values.claimStatus }}{{ include "fabricwire.servesClaims" . }}{{ end -}}
{{- end -}}

{{/* node.affinity, less the nodes that are labelled for the other API. */}}
{{- define "fabricwire.defaultAffinity" -}}
{{- $affinity := deepCopy (.Values.node.affinity | default dict) }}
{{- range $other := include "fabricwire.apis" . | fromYamlArray | rest }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := dig "nodeAffinity" $required "nodeSelectorTerms" (list dict) $affinity }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) (dict "key" "fabricwire.io/api" "operator" "NotIn" "values" (list $other))) }}
{{- end }}
{{- $_ := merge $affinity (dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms))) }}
{{- end }}
{{- toYaml $affinity -}}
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
{{- if and (not $pairs) (has "device-plugin" (include "fabricwire.apis" . | fromYamlArray)) }}
{{- fail "the device plugin has nothing to offer: give one of deviceClasses an extendedResourceName" }}
{{- end }}
{{- join "," $pairs -}}
{{- end -}}

{{/* The device plugin reads no DeviceClass, so it is told what each one sets. Under DRA it may still have pods. */}}
{{- define "fabricwire.apiArgs" -}}
- --takeover-delay={{ .Values.takeoverDelay }}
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
