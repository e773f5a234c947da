{{- if and .Values.controller.enabled .Values.admissionPolicy.enabled }}
{{- $name := printf "%s-controller" (include "fabricwire.fullname" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-nodes
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-the-controller
      expression: >-
        {{- include "fabricwire.isConfined" (dict "namespace" .Release.Namespace "name" $name) | nindent 8 }}
  variables:
    - {name: taints, expression: 'object.spec.?taints.orValue([])'}
    - {name: oldTaints, expression: 'oldObject.spec.?taints.orValue([])'}
  validations:
    # Naming the fields that may change also covers those that Nodes gain later.
    {{- range $section, $own := dict "metadata" "managedFields" "spec" "taints" "status" "conditions" }}
    - expression: >-
        [[dyn(object.{{ $section }}), dyn(oldObject.{{ $section }})], [dyn(oldObject.{{ $section }}), dyn(object.{{ $section }})]].all(pair,
        pair[0].all(key, key == "{{ $own }}" || key in pair[1] && pair[0][key] == pair[1][key]))
      message: the controller may change only its own taint and condition, and nothing else in a Node's {{ $section }}
      reason: Forbidden
    {{- end }}
    - expression: >-
        variables.taints.filter(t, t.key != "fabricwire.io/not-ready") ==
        variables.oldTaints.filter(t, t.key != "fabricwire.io/not-ready")
      message: the controller may change no taint but fabricwire.io/not-ready
      reason: Forbidden
    - expression: variables.taints.all(t, t.effect == "NoSchedule" || t in variables.oldTaints)
      message: the controller may add its taint only with the effect NoSchedule, which evicts nothing
      reason: Forbidden
    - expression: >-
        object.status.?conditions.orValue([]).filter(c, c.type != "FabricReady") ==
        oldObject.status.?conditions.orValue([]).filter(c, c.type != "FabricReady")
      message: the controller may change no condition but FabricReady
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-nodes
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-nodes
  validationActions: [Deny]
{{- end }}
