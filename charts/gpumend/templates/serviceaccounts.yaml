{{- if eq (include "gpumend.operatorAccount" .) (include "gpumend.agentAccount" .) }}
{{- fail "the agent and the operator need different service accounts" }}
{{- end }}
{{- range $component := list "operator" "agent" }}
{{- $account := (get $.Values $component).serviceAccount }}
{{- if $account.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include (printf "gpumend.%sAccount" $component) $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "gpumend.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
  {{- with $account.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
