{{- if and (eq .Values.inject "nri") (not .Values.paths.nriSocket) }}
{{- fail "inject=nri needs NRI: set paths.nriSocket" }}
{{- end }}
{{- $node := .Values.node }}
{{- $devices := .Values.devices | default dict }}
{{- $directories := include "fabricwire.hostDirectories" . | fromYaml }}
{{- $views := include "fabricwire.hostViews" . | fromYamlArray }}
{{- /* A mount point cannot be made in a read-only volume, and only a real /dev is sure to have this one. */}}
{{- $hidesShm := eq (clean .Values.paths.dev) "/dev" }}
{{- /* helm upgrade --reuse-values leaves it unset. */}}
{{- $hook := ne (toString .Values.memlockHook) "false" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "fabricwire.fullname" . }}-node
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
    app.kubernetes.io/component: node
spec:
  selector:
    matchLabels:
      {{- include "fabricwire.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: node
      # A selector cannot change, so an upgrade without this label would be refused.
      fabricwire.io/nodes: default
  updateStrategy:
    {{- if eq $node.updateStrategy.type "OnDelete" }}
    type: OnDelete
    {{- else }}
    {{- toYaml $node.updateStrategy | nindent 4 }}
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "fabricwire.labelsWith" (list . $node.podLabels) | nindent 8 }}
        app.kubernetes.io/component: node
        fabricwire.io/nodes: default
      annotations:
        kubectl.kubernetes.io/default-container: node
        checksum/mount-profiles: {{ toJson .Values.mountProfiles | sha256sum | quote }}
        checksum/devices: {{ include "fabricwire.nodeConfig" . | sha256sum | quote }}
        {{- with $node.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "fabricwire.fullname" . }}-node
      {{- with $node.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $node.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $node.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with concat ($node.tolerations | default list) ($node.extraTolerations | default list) }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      # A Service named fabricwire would otherwise set FABRICWIRE_* variables, which are the flags' twins.
      enableServiceLinks: false
      securityContext:
        # Whatever user the driver runs as can then use the files that another one left.
        runAsGroup: 0
        # The image's own user. containerd refuses a sandbox that has a group and no user.
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
        {{- with .Values.seLinux.type }}
        seLinuxOptions:
          type: {{ quote . }}
        {{- end }}
      {{- if $views }}
      # Logs and configuration hold secrets, so only this container sees them. It leaves a redacted copy for the driver.
      initContainers:
        - name: views
          image: {{ include "fabricwire.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - copy-views
            - --root=/host
            {{- range .Values.hostViews.files }}
            {{- if hasSuffix ".toml" . }}
            - {{ printf "--runtime-config=%s" . | quote }}
            {{- end }}
            {{- end }}
            - /views
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $node.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            {{- include "fabricwire.nodeSecurityContext" . | nindent 12 }}
          volumeMounts:
            - {name: views, mountPath: /views}
            - {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            {{- range $i, $view := $views }}
            - {name: view-{{ $i }}, mountPath: {{ printf "/host%s" $view.path | quote }}, readOnly: true, recursiveReadOnly: IfPossible}
            {{- end }}
      {{- end }}
      containers:
        - name: node
          image: {{ include "fabricwire.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - node
            - --memlock={{ include "fabricwire.memlock" .Values.memlock }}
            {{- if not $hook }}
            - --memlock-hook=false
            {{- end }}
            - --mount-profiles=/etc/fabricwire/mount-profiles.yaml
            - --metrics-token-file=/etc/fabricwire-metrics/token
            {{- if gt (int .Values.shares) 1 }}
            - --shares={{ int .Values.shares }}
            {{- end }}
            {{- if $devices.withholdDegraded }}
            - --withhold-degraded
            {{- end }}
            {{- if not (include "fabricwire.writesStatus" .) }}
            - --claim-status=false
            {{- end }}
            {{- include "fabricwire.apiArgs" . | trim | nindent 12 }}
            {{- with $node.logVerbosity }}
            - -v={{ . }}
            {{- end }}
            {{- range $node.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            # Variables rather than flags, so that doctor and capture get them under `kubectl exec`.
            - {name: FABRICWIRE_ROOT, value: /host}
            - {name: FABRICWIRE_DRIVER_NAME, value: {{ quote .Values.driverName }}}
            - {name: FABRICWIRE_KUBELET_DIR, value: {{ clean .Values.paths.kubelet | quote }}}
            - {name: FABRICWIRE_API, value: {{ quote .Values.api }}}
            - {name: FABRICWIRE_RESOURCES, value: {{ include "fabricwire.resourceList" . | quote }}}
            - {name: FABRICWIRE_CONFIG, value: /etc/fabricwire/devices.yaml}
            - {name: FABRICWIRE_DEVICE_PLUGIN_DIR, value: {{ clean .Values.paths.devicePlugins | quote }}}
            {{- if ((.Values.deviceClasses).neuron).enabled }}
            - {name: FABRICWIRE_NEURON_DEVICES, value: "true"}
            {{- end }}
            - {name: FABRICWIRE_CDI_DIR, value: {{ clean .Values.paths.cdi | quote }}}
            - {name: FABRICWIRE_NRI_SOCKET, value: {{ .Values.paths.nriSocket | default "" | quote }}}
            - {name: FABRICWIRE_INJECT, value: {{ quote .Values.inject }}}
            - {name: FABRICWIRE_LISTEN, value: ":{{ $node.port }}"}
            - name: FABRICWIRE_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            - name: FABRICWIRE_POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
            {{- with $node.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ $node.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            {{- with $node.livenessProbe }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            {{- with $node.readinessProbe }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $node.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            {{- include "fabricwire.nodeSecurityContext" . | nindent 12 }}
          volumeMounts:
            {{- if $views }}
            # Writable, since the runtime makes the mount points below in it.
            - {name: views, mountPath: /host}
            {{- end }}
            # readOnly alone would leave the mounts below these writable, such as the host's cgroups.
            - {name: sys, mountPath: /host/sys, readOnly: true, recursiveReadOnly: IfPossible}
            # All of /dev, because the kernel deletes /dev/infiniband with its last node.
            - {name: dev, mountPath: /host/dev, readOnly: true, recursiveReadOnly: IfPossible}
            {{- if $hidesShm }}
            - {name: empty, mountPath: /host/dev/shm, readOnly: true}
            {{- end }}
            {{- if $hook }}
            # This shows whether the kubelet's directory is mounted noexec, so that the runtime could not run the memlock hook.
            - {name: host-mounts, mountPath: /host/proc/1/mountinfo, readOnly: true}
            {{- end }}
            - {name: config, mountPath: /etc/fabricwire, readOnly: true}
            - {name: metrics-token, mountPath: /etc/fabricwire-metrics, readOnly: true}
            # These two show other allocators, and the pods that hold their devices. A device plugin puts its sockets into the first.
            - {name: device-plugins, mountPath: {{ clean .Values.paths.devicePlugins | quote }}}
            - {name: pod-resources, mountPath: {{ printf "%s/pod-resources" .Values.paths.kubelet | clean | quote }}, readOnly: true}
            {{- range $name, $path := $directories }}
            - {name: {{ $name }}, mountPath: {{ quote $path }}}
            {{- end }}
      volumes:
        - name: sys
          hostPath: {path: {{ quote .Values.paths.sys }}, type: Directory}
        - name: dev
          hostPath: {path: {{ quote .Values.paths.dev }}, type: Directory}
        {{- if $hidesShm }}
        # Covers the shared memory of the host's processes.
        - name: empty
          emptyDir: {medium: Memory}
        {{- end }}
        {{- if $hook }}
        - name: host-mounts
          hostPath: {path: /proc/1/mountinfo, type: File}
        {{- end }}
        - name: config
          configMap: {name: {{ include "fabricwire.fullname" . }}-node}
        # Without this Secret, /metrics names no pod to anyone.
        - name: metrics-token
          secret: {secretName: {{ include "fabricwire.fullname" . }}-metrics, optional: true}
        - name: device-plugins
          hostPath: {path: {{ clean .Values.paths.devicePlugins | quote }}, type: DirectoryOrCreate}
        # The directory, since the kubelet replaces its socket at each start.
        - name: pod-resources
          hostPath: {path: {{ printf "%s/pod-resources" .Values.paths.kubelet | clean | quote }}, type: DirectoryOrCreate}
        {{- range $name, $path := $directories }}
        - name: {{ $name }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
        {{- if $views }}
        # In memory, so that a full disk does not keep the driver from starting.
        - name: views
          emptyDir: {medium: Memory}
        {{- end }}
        {{- range $i, $view := $views }}
        - name: view-{{ $i }}
          hostPath: {path: {{ quote $view.path }}, type: {{ $view.type }}}
        {{- end }}
