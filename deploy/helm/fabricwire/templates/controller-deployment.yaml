{{- $controller := .Values.controller }}
{{- if $controller.enabled }}
{{- $name := printf "%s-controller" (include "fabricwire.fullname" .) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "fabricwire.labels" . | nindent 4 }}
    app.kubernetes.io/component: controller
spec:
  replicas: {{ $controller.replicas }}
  selector:
    matchLabels:
      {{- include "fabricwire.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        {{- include "fabricwire.labelsWith" (list . $controller.podLabels) | nindent 8 }}
        app.kubernetes.io/component: controller
      {{- with $controller.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "fabricwire.controllerPod" . | trim | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "fabricwire.selectorLabels" . | nindent 14 }}
              app.kubernetes.io/component: controller
      containers:
        - name: controller
          args:
            - controller
            - --driver-name={{ .Values.driverName }}
            {{- include "fabricwire.countingArgs" . | nindent 12 }}
            - --grace={{ $controller.grace }}
            {{- if $controller.retaint.enabled }}
            - --retaint-after={{ $controller.retaint.after }}
            - --retaint-max={{ $controller.retaint.max }}
            {{- end }}
            {{- if include "fabricwire.verifyNamespace" . }}
            {{- include "fabricwire.verifyArgs" . | nindent 12 }}
            {{- end }}
            - --listen=:{{ $controller.port }}
            {{- with $controller.logVerbosity }}
            - -v={{ . }}
            {{- end }}
            {{- range $controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ $controller.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          # Fails while the API server forbids the controller something.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- include "fabricwire.controllerContainer" . | trim | nindent 10 }}
{{- end }}
