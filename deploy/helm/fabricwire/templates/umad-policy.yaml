{{- if .Values.deviceClasses.umad.enabled }}
{{- $name := printf "%s-umad" (include "fabricwire.fullname" .) }}
{{- $namespaces := required "deviceClasses.umad.namespaces must list the namespaces that may manage the fabric" (.Values.deviceClasses.umad.namespaces | default nil) }}
# Anyone who may create a claim may name any class.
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
      # The specs of both are immutable.
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims, resourceclaimtemplates]
        operations: [CREATE]
  matchConditions:
    - name: other-namespace
      expression: '!(request.namespace in {{ toJson $namespaces }})'
  variables:
    - name: claim
      expression: 'has(dyn(object.spec).spec) ? dyn(object.spec).spec : dyn(object.spec)'
    # An empty list arrives as null.
    - name: requests
      expression: variables.claim.?devices.?requests.orValue(dyn([]))
  validations:
    # kustomize can add a prefix or suffix to the class's name.
    - expression: >-
        dyn(variables.requests) == null || dyn(variables.requests).all(r,
          !r.?exactly.?deviceClassName.orValue("").contains("umad.fabricwire.io") &&
          r.?firstAvailable.orValue([]).all(s, !s.deviceClassName.contains("umad.fabricwire.io")))
      messageExpression: >-
        "namespace " + request.namespace + " may not use the class umad.fabricwire.io; " +
        "an administrator can add it to the chart's deviceClasses.umad.namespaces"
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
