{{- if .Values.openShift.scc }}
{{- $name := printf "%s-node" (include "fabricwire.fullname" .) }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ $name }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
users:
  - system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}
allowHostDirVolumePlugin: true
volumes: [configMap, emptyDir, hostPath, projected, secret]
allowedCapabilities: [DAC_OVERRIDE]
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
seccompProfiles: [runtime/default]
# MustRunAs would also demand the namespace's level and ids.
seLinuxContext: {type: RunAsAny}
runAsUser: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
{{- end }}
