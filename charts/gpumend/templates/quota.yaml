{{- $wanted := toString .Values.priorityQuota }}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") (contains "gke" .Capabilities.KubeVersion.Version)) }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "gpumend.fullname" . }}-critical-pods
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpumend.labels" . | nindent 4 }}
spec:
  # It has to exist. It is not meant to limit anything.
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
