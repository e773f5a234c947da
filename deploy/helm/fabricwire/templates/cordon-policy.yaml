{{- if .Values.admissionPolicy.enabled }}
{{- $name := printf "%s-cordons" (include "fabricwire.fullname" .) }}
# A cordon is an annotation on a Node. The driver may not write Nodes, but a kubelet may write its own Node's annotations.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # An update of the status can change annotations too.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-a-node
      expression: request.userInfo.username.startsWith("system:node:")
  validations:
    - expression: >-
        oldObject.metadata.?annotations.orValue({}).all(key,
          key != "fabricwire.io/cordon" && !key.startsWith("cordon.fabricwire.io/") ||
          object.metadata.?annotations[?key] == optional.of(oldObject.metadata.annotations[key]))
      message: a node may not lift or change its own cordon; an administrator can, with fabricwire uncordon
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
