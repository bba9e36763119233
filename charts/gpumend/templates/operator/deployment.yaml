apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "gpumend.fullname" . }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpumend.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels:
      {{- include "gpumend.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        {{- $own := set (include "gpumend.labels" . | fromYaml) "app.kubernetes.io/component" "operator" }}
        {{- merge $own .Values.operator.podLabels | toYaml | nindent 8 }}
      {{- with .Values.operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "gpumend.operatorAccount" . }}
      priorityClassName: {{ .Values.operator.priorityClassName | quote }}
      {{- include "gpumend.operatorPlacement" . | nindent 6 }}
      containers:
        - name: operator
          {{- include "gpumend.image" . | nindent 10 }}
          args:
            - operator
            - --namespace={{ .Release.Namespace }}
            # With no host, it listens on IPv4 and IPv6.
            - --metrics-address=:8080
            - --log-format={{ .Values.logFormat }}
            - --kured-namespace={{ .Values.operator.kured.namespace }}
            - --kured-daemonset={{ .Values.operator.kured.daemonSet }}
            - --kured-lock-annotation={{ .Values.operator.kured.lockAnnotation }}
            {{- if .Values.notifications.secretName }}
            - --notify-file=/etc/gpumend/notify/urls
            {{- end }}
          {{- with .Values.operator.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "gpumend.serving" . | nindent 10 }}
          resources: {{ toJson .Values.operator.resources }}
          securityContext: {{- include "gpumend.unprivileged" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.notifications.secretName }}
            - {name: notify, mountPath: /etc/gpumend/notify, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 16Mi}}
        {{- with .Values.notifications.secretName }}
        - name: notify
          secret:
            secretName: {{ quote . }}
            items: [{key: urls, path: urls}]
        {{- end }}
