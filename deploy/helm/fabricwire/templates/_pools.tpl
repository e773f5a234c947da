{{/* A class's config as the driver reads it. This takes a dict of "root", "path" and "config". */}}
{{- define "fabricwire.classConfig" -}}
{{- $config := deepCopy (.config | default dict) }}
{{- range $config.mountProfiles }}
{{- if not (hasKey ($.root.Values.mountProfiles | default dict) .) }}
{{- fail (printf "%s.config.mountProfiles names %q, which mountProfiles does not define" $.path .) }}
{{- end }}
{{- end }}
{{- with $config.memlock }}{{ $_ := set $config "memlock" (include "fabricwire.memlock" .) }}{{ end }}
{{- toYaml $config }}
{{- end -}}

{{/* The value pools, checked and with its defaults filled in. */}}
{{- define "fabricwire.pools" -}}
{{- $pools := list }}
{{- $names := list }}
{{- $takesAll := "" }}
{{- $owners := dict }}
{{- range $class, $resource := include "fabricwire.resources" . | fromYaml }}
{{- $_ := set $owners $resource (printf "deviceClasses.%s" $class) }}
{{- end }}
{{- range $i, $given := .Values.pools }}
{{- $path := printf "pools[%d]" $i }}
{{- $pool := deepCopy $given }}
{{- $resource := $pool.extendedResourceName | default "" }}
{{- /* The umad policy knows its class by the end of the name, since kustomize can add a prefix. */}}
{{- if or (has $pool.name (list "efa" "rdma" "neuron" "aws")) (hasSuffix "umad" $pool.name) }}
{{- fail (printf "%s.name cannot be %q: efa, rdma, neuron, aws and names that end in umad belong to deviceClasses" $path $pool.name) }}
{{- else if has $pool.name $names }}
{{- fail (printf "%s.name: there is already a pool %q" $path $pool.name) }}
{{- else if $takesAll }}
{{- fail (printf "%s would get no card, since the pool %q before it takes them all: give that one an include, or put it last" $path $takesAll) }}
{{- else if hasKey $owners $resource }}
{{- fail (printf `%s.extendedResourceName: %s has %s too; rename one, or set the other's to ""` $path (get $owners $resource) $resource) }}
{{- else if regexMatch `kubernetes[.]io/|^requests[.]|^fabricwire[.]io/.*-cards$` $resource }}
{{- fail (printf "%s.extendedResourceName: %s is reserved; choose a name such as example.com/nic" $path $resource) }}
{{- else if and $pool.allCards (not $resource) }}
{{- fail (printf "%s.allCards needs an extendedResourceName; a claim gets all the cards with allocationMode: All" $path) }}
{{- else if and $pool.allCards (eq $.Values.api "dra") }}
{{- fail (printf "%s.allCards needs api: both or device-plugin, since through DRA a unit of a resource is one card" $path) }}
{{- end }}
{{- include "fabricwire.checkSelectors" (dict "path" $path "choice" $pool) }}
{{- $names = append $names $pool.name }}
{{- if $resource }}{{ $_ := set $owners $resource $path }}{{ end }}
{{- if not (or $pool.include $pool.exclude $pool.nodeSelector) }}{{ $takesAll = $pool.name }}{{ end }}
{{- $_ := set $pool "shares" ($pool.shares | default $.Values.shares | max 1) }}
{{- $_ := set $pool "config" (include "fabricwire.classConfig" (dict "root" $ "path" $path "config" $pool.config) | fromYaml) }}
{{- $pools = append $pools $pool }}
{{- end }}
{{- toYaml $pools }}
{{- end -}}

{{/* The driver's --config. */}}
{{- define "fabricwire.nodeConfig" -}}
{{- dict "devices" (include "fabricwire.selection" . | fromYaml) "pools" (include "fabricwire.pools" . | fromYamlArray) | toYaml }}
{{- end -}}

{{/* Tells the controller which of a Node's resources count its cards, and how many units make one card. */}}
{{- define "fabricwire.countingArgs" -}}
{{- $names := pick (include "fabricwire.resources" . | fromYaml) "efa" "rdma" | values | sortAlpha }}
{{- $shares := list }}
{{- range include "fabricwire.pools" . | fromYamlArray }}
{{- if .extendedResourceName }}
{{- $name := .allCards | default false | ternary (printf "fabricwire.io/%s-cards" .name) .extendedResourceName }}
{{- $names = append $names $name }}
{{- $shares = append $shares (printf "%s=%d" $name (.allCards | default false | ternary 1 (int .shares))) }}
{{- end }}
{{- end -}}
- --resource-names={{ join "," $names }}
- --shares={{ int .Values.shares }}
{{- with $shares }}
- --resource-shares={{ join "," . }}
{{- end }}
{{- end -}}
