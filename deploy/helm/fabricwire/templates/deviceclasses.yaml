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
{{- /*
A pool's cards are in no other class but umad's, or a quota on the pool would not hold.
An older driver, as during an upgrade, publishes no pool.
*/}}
{{- $inEFA := printf `%s && %s.?pool.orValue("efa") == "efa"` $isEFA $attributes }}
{{- $inRDMA := printf `%s && %s.?pool.orValue("rdma") == "rdma"` $isOther $attributes }}
{{- $tests := dict "efa" $inEFA "aws" $inEFA "rdma" $inRDMA "umad" $isOther "neuron" $isNeuron }}
{{- $classes := list }}
{{- range $name := list "efa" "rdma" "umad" "neuron" "aws" }}
{{- $class := get $.Values.deviceClasses $name | default dict }}
{{- if $class.enabled }}
{{- $config := include "fabricwire.classConfig" (dict "root" $ "path" (print "deviceClasses." $name) "config" $class.config) | fromYaml }}
{{- if eq $name "umad" }}{{ $_ := set $config "umad" true }}{{ end }}
{{- $classes = append $classes (dict "name" $name "test" (get $tests $name) "config" $config
  "extendedResourceName" $class.extendedResourceName "shares" (eq $name "neuron" | ternary 1 (max 1 $.Values.shares))) }}
{{- end }}
{{- end }}
{{- range include "fabricwire.pools" . | fromYamlArray }}
{{- $classes = append $classes (merge (dict "isPool" true "test" (printf `%s.?pool.orValue("") == %q` $attributes .name)) .) }}
{{- end }}
{{- range $class := $classes }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ eq $class.name "aws" | ternary "efa.networking.k8s.aws" (print $class.name ".fabricwire.io") }}
  labels:
    {{- include "fabricwire.labels" $ | nindent 4 }}
  # fabricwire status reads these.
  annotations:
    fabricwire.io/api: {{ $.Values.api }}
    fabricwire.io/api-by-node-label: {{ $.Values.apiByNodeLabel | default false | quote }}
    fabricwire.io/shares: {{ int $class.shares | quote }}
    {{- with $class.extendedResourceName }}
    fabricwire.io/resource-name: {{ quote . }}
    {{- end }}
    {{- if $class.isPool }}
    fabricwire.io/pool: {{ quote $class.name }}
    {{- end }}
    {{- if $class.allCards }}
    fabricwire.io/all-cards: "true"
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
          {{ $class.test }}
  {{- with $class.config }}
  config:
    - opaque:
        driver: {{ $.Values.driverName }}
        parameters:
          apiVersion: fabricwire.io/v1alpha1
          kind: DeviceConfig
          {{- toYaml . | nindent 10 }}
  {{- end }}
{{- end }}
