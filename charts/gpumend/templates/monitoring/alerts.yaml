{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $rules := $.Files.Get "files/alerts.yaml" | fromYaml }}
{{- if $runbook := .runbookURL }}
{{- range $rules.groups }}
{{- range .rules }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $runbook (lower .alert)) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "gpumend.fullname" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (include "gpumend.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
spec: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
