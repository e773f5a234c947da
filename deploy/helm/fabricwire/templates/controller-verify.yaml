{{- with $namespace := include "fabricwire.verifyNamespace" . }}
{{- $account := printf "%s-controller" (include "fabricwire.fullname" $) }}
{{- $name := printf "%s-verify" $account }}
{{- if not $.Values.controller.verify.namespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    {{- include "fabricwire.labelsWith" (list $ (dict "pod-security.kubernetes.io/enforce" "restricted")) | nindent 4 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "fabricwire.labels" $ | nindent 4 }}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, deletecollection]
  - apiGroups: [""]
    resources: [pods/attach]
    verbs: [create, get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, list, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "fabricwire.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ $.Release.Namespace | quote }}
{{- if $.Values.admissionPolicy.enabled }}
---
# Whoever may make any pod may take any node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "fabricwire.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote $namespace }}}
    resourceRules:
      - apiGroups: ["", batch]
        apiVersions: [v1]
        resources: [pods, jobs]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: from-the-controller
      expression: >-
        {{- include "fabricwire.isConfined" (dict "namespace" $.Release.Namespace "name" $account) | nindent 8 }}
  validations:
    - expression: namespaceObject.metadata.labels[?"pod-security.kubernetes.io/enforce"].orValue("") == "restricted"
      message: the controller makes pods only where they are restricted; label {{ $namespace }} with pod-security.kubernetes.io/enforce=restricted
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "fabricwire.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
