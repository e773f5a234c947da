{{- if and .Values.admissionPolicy.enabled (include "fabricwire.servesClaims" .) }}
{{- $name := printf "%s-slow-claims" (include "fabricwire.fullname" .) }}
# Before the scheduler refuses a node, it tries every subset of the free devices. This only warns.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        resources: [resourceclaims, resourceclaimtemplates]
        operations: [CREATE]
  matchConditions:
    # Nobody would read the warning for a claim that a controller makes for a pod.
    - name: not-generated
      expression: '!has(object.metadata.ownerReferences)'
  variables:
    - name: claim
      expression: 'has(dyn(object.spec).spec) ? dyn(object.spec).spec : dyn(object.spec)'
    # A request for one device is taken to be for a particular one if it picks by index, or has selectors that no other request has.
    - name: choices
      expression: >-
        variables.claim.devices.requests.map(r, int((has(r.exactly) ? dyn([r.exactly]) : r.firstAvailable).map(a,
          (a.deviceClassName.contains(".fabricwire.io") || a.deviceClassName == "efa.networking.k8s.aws") &&
          has(a.count) && (a.count > 1 || !has(a.selectors) ||
            !a.selectors.exists(s, s.cel.expression.startsWith("device.attributes[device.driver].?index.orValue(")) &&
            variables.claim.devices.requests.filter(o, has(o.exactly) && has(o.exactly.selectors) &&
              o.exactly.deviceClassName == a.deviceClassName && o.exactly.selectors == a.selectors).size() > 1)
          ? int(a.count) : 0).max())).sum()
  validations:
    - expression: variables.choices <= 8
      messageExpression: >-
        "this claim leaves the scheduler to choose " + string(variables.choices) + " devices; above 8, a node that is a few short " +
        "can stall it for 10 s at each try. Pick each device by its index, as `fabricwire template` and `fabricwire migrate` do"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Warn]
{{- end }}
