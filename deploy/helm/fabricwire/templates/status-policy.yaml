{{- if and .Values.admissionPolicy.enabled (include "fabricwire.writesStatus" .) }}
{{- $name := printf "%s-node" (include "fabricwire.fullname" .) }}
# Before Kubernetes 1.36, whoever may write a claim's status may also allocate it, or write any driver's entries.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-status
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-the-driver
      expression: >-
        {{- include "fabricwire.isConfined" (dict "namespace" .Release.Namespace "name" $name) | nindent 8 }}
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
  validations:
    - expression: variables.node != ""
      message: the token is bound to no node, so it may write no claim's status
      reason: Forbidden
    - expression: >-
        object.?status.?allocation == oldObject.?status.?allocation &&
        object.?status.?reservedFor == oldObject.?status.?reservedFor
      message: the driver may not change a claim's allocation or its users
      reason: Forbidden
    # A pool is named after its node, and the API server accepts entries only for allocated devices.
    - expression: >-
        object.?status.?devices.orValue([]).filter(d, d.driver != "{{ .Values.driverName }}" || d.pool != variables.node) ==
        oldObject.?status.?devices.orValue([]).filter(d, d.driver != "{{ .Values.driverName }}" || d.pool != variables.node)
      messageExpression: '"the driver on node " + variables.node + " may write only the status of its own devices"'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-status
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-status
  validationActions: [Deny]
{{- end }}
