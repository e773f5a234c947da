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
        {{- include "fabricwire.labels" . | nindent 8 }}
        app.kubernetes.io/component: controller
        {{- with $controller.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $controller.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- with $controller.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $controller.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $controller.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with concat ($controller.tolerations | default list) ($controller.extraTolerations | default list) }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "fabricwire.selectorLabels" . | nindent 14 }}
              app.kubernetes.io/component: controller
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: {{ include "fabricwire.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            - --namespace={{ .Release.Namespace }}
            - --driver-name={{ .Values.driverName }}
            - --resource-names={{ pick (include "fabricwire.resources" . | fromYaml) "efa" "rdma" | values | sortAlpha | join "," }}
            - --shares={{ int .Values.shares }}
            - --grace={{ $controller.grace }}
            {{- if $controller.retaint.enabled }}
            - --retaint-after={{ $controller.retaint.after }}
            - --retaint-max={{ $controller.retaint.max }}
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
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with $controller.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
{{- end }}
