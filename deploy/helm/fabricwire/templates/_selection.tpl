{{/*
The driver checks selectors too, but it can refuse one only by crashing on every node.
This takes a dict of "path", which names the values, and "choice", which may have include and exclude.
*/}}
{{- define "fabricwire.checkSelectors" -}}
{{- $known := list "type" "ibName" "kernelDriver" "pciDeviceID" "pcieSwitch" "rateGbps" "firmware" "netdev"
  "pciVendorID" "pciFunction" "pciParent" "parentNetdev" "ibSubnet" "ibPKeys"
  "resource.kubernetes.io/pciBusID" "resource.kubernetes.io/pcieRoot" "resource.kubernetes.io/numaNode"
  "resource.aws.com/devicegroup1_id" "resource.aws.com/devicegroup4_id"
  "resource.aws.com/devicegroup8_id" "resource.aws.com/devicegroup16_id"
  "dra.net/pciAddress" "dra.net/pciDevice" "dra.net/pciSubsystem" "dra.net/pciVendor"
  "dra.net/numaNode" "dra.net/rdma" "dra.net/rdmaDevice" }}
{{- $accepted := append $known "pciAddress" }}
{{- range $known }}{{ if ne (dir .) "dra.net" }}{{ $accepted = append $accepted (base .) }}{{ end }}{{ end }}
{{- $vocabulary := dict "type" (list "efa" "infiniband" "roce" "iwarp" "other") "pciFunction" (list "physical" "virtual" "sub") }}
{{- range $key := list "include" "exclude" }}
{{- range $i, $selector := get $.choice $key | default list }}
{{- $path := printf "%s.%s[%d]" $.path $key $i }}
{{- range $condition := regexSplit "[,;\n]" (trim $selector) -1 }}
{{- if not (regexMatch `^[^=!]+=\s*([^\s="'|{}\[]|\[[^\]="'|{}]+\])([^="'|{}\[]|\[[^\]="'|{}]+\])*$` $condition) }}
{{- fail (printf `%s: %q is not ATTRIBUTE=GLOB, as in ibName=mlx5_*; a comma means "and", another item means "or", and a glob has only *, ? and []` $path $condition) }}
{{- end }}
{{- $name := splitList "=" $condition | first | trim }}
{{- $glob := splitList "=" $condition | last | trim | lower }}
{{- if not (has $name $accepted) }}
{{- fail (printf "%s: unknown attribute %q; choose from %s" $path $name (join ", " $known)) }}
{{- end }}
{{- $words := get $vocabulary $name }}
{{- if and $words (not (regexMatch `[*?\[]` $glob)) (not (has $glob $words)) }}
{{- fail (printf "%s: %q matches no card; %s is one of %s" $path $condition $name (join ", " $words)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The part of the value devices that goes into the driver's file. helm upgrade --reuse-values leaves it unset. */}}
{{- define "fabricwire.selection" -}}
{{- $devices := .Values.devices | default dict }}
{{- include "fabricwire.checkSelectors" (dict "path" "devices" "choice" $devices) }}
{{- range $i, $choice := $devices.byNodeLabel }}
{{- include "fabricwire.checkSelectors" (dict "path" (printf "devices.byNodeLabel[%d]" $i) "choice" $choice) }}
{{- end }}
{{- pick $devices "include" "exclude" "byNodeLabel" | toYaml }}
{{- end -}}
