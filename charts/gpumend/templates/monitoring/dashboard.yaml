{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpumend.fullname" $ }}-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  {{- /* Grafana's sidecar looks for this label unless it is told otherwise. */}}
  labels: {{- merge (include "gpumend.labels" $ | fromYaml) .labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  gpumend.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
