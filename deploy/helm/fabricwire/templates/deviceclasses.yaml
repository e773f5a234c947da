{{- $attributes := printf "device.attributes[%q]" .Values.driverName }}
{{- $isEFA := printf `%s.type == "efa"` $attributes }}
{{- $isNeuron := printf `%s.type == "neuron"` $attributes }}
{{- $isOther := printf `!(%s.type in ["efa", "neuron"])` $attributes }}
{{- /* Karpenter judges a class by DRANET's attributes, in which an EFA has no type and an ENA may have one. */}}
{{- if eq .Values.driverName "dra.net" }}
{{- $isEFA = printf `%s.?pciDevice.orValue("") == "Elastic Fabric Adapter (EFA)"` $attributes }}
{{- $isNeuron = printf `%s.?type.orValue("") == "neuron"` $attributes }}
{{- $isOther = printf `%s.?type.orValue("") in ["infiniband", "roce", "iwarp", "other"]` $attributes }}
{{- end }}
{{- range $name := list "efa" "rdma" "umad" "neuron" "aws" }}
{{- $class := get $.Values.deviceClasses $name | default dict }}
{{- if $class.enabled }}
{{- $config := deepCopy ($class.config | default dict) }}
{{- range $config.mountProfiles }}
{{- if not (hasKey ($.Values.mountProfiles | default dict) .) }}
{{- fail (printf "deviceClasses.%s.config.mountProfiles names %q, which mountProfiles does not define" $name .) }}
{{- end }}
{{- end }}
{{- with $config.memlock }}{{ $_ := set $config "memlock" (include "fabricwire.memlock" .) }}{{ end }}
{{- if eq $name "umad" }}{{ $_ := set $config "umad" true }}{{ end }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ eq $name "aws" | ternary "efa.networking.k8s.aws" (print $name ".fabricwire.io") }}
  labels:
    {{- include "fabricwire.labels" $ | nindent 4 }}
  # fabricwire status reads these.
  annotations:
    fabricwire.io/api: {{ $.Values.api }}
    fabricwire.io/api-by-node-label: {{ $.Values.apiByNodeLabel | default false | quote }}
    fabricwire.io/shares: {{ eq $name "neuron" | ternary 1 (max 1 $.Values.shares) | quote }}
    {{- with $class.extendedResourceName }}
    fabricwire.io/resource-name: {{ quote . }}
    {{- end }}
spec:
  {{- /* With this field the scheduler serves a limit through DRA on every node whose allocatable is 0. */}}
  {{- if and $class.extendedResourceName (eq $.Values.api "dra") }}
  extendedResourceName: {{ quote $class.extendedResourceName }}
  {{- end }}
  selectors:
    - cel:
        expression: >-
          device.driver == {{ quote $.Values.driverName }} &&
          {{ get (dict "efa" $isEFA "aws" $isEFA "neuron" $isNeuron) $name | default $isOther }}
  {{- with $config }}
  config:
    - opaque:
        driver: {{ $.Values.driverName }}
        parameters:
          apiVersion: fabricwire.io/v1alpha1
          kind: DeviceConfig
          {{- toYaml . | nindent 10 }}
  {{- end }}
{{- end }}
{{- end }}
