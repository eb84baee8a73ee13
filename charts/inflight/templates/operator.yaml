apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "inflight.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "inflight.labels" . | nindent 4 }}
spec:
  # Replica counts have one writer, so two operators never run side by side. Serving does not need one.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "inflight.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "inflight.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "inflight.name" . }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values.operator $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "inflight.image" (list .Values.operator.image .Chart) | quote }}
          imagePullPolicy: {{ .Values.operator.image.pullPolicy }}
          args:
            - run
            - {{ print "--engine-image=" (include "inflight.image" (list .Values.engine.image .Chart)) | quote }}
            {{- if .Values.engine.followChartImage }}
            - --follow-engine-image
            {{- end }}
          env:
            - name: RUST_LOG
              value: {{ .Values.operator.logLevel | quote }}
          ports:
            - name: health
              containerPort: 8080
          startupProbe:
            httpGet: {path: /health, port: health}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /health, port: health}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.operator.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
