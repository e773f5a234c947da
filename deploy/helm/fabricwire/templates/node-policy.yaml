{{- if .Values.admissionPolicy.enabled }}
{{- $name := printf "%s-node" (include "fabricwire.fullname" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-slices
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceslices]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-the-driver
      expression: >-
        {{- include "fabricwire.isConfined" (dict "namespace" .Release.Namespace "name" $name) | nindent 8 }}
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    # A slice's node, pool and driver cannot change, so an update needs no look at the old object.
    - name: slice
      expression: 'request.operation == "DELETE" ? oldObject : object'
  validations:
    - expression: variables.node != ""
      message: the token is bound to no node, so it may write no ResourceSlice
      reason: Forbidden
    - expression: variables.slice.spec.?nodeName.orValue("") == variables.node
      messageExpression: '"the driver on node " + variables.node + " may write only the ResourceSlices of that node"'
      reason: Forbidden
    # The scheduler knows a device by its driver, pool and name, whichever node offers it.
    - expression: request.operation == "DELETE" || variables.slice.spec.pool.name == variables.node
      messageExpression: '"the driver on node " + variables.node + " may publish only the pool of that name"'
      reason: Forbidden
    - expression: variables.slice.spec.driver == "{{ .Values.driverName }}"
      message: the driver may write only the ResourceSlices of {{ .Values.driverName }}
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-slices
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-slices
  validationActions: [Deny]
{{- end }}
