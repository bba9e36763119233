{{/* RBAC cannot say "its own node's". The admission policy does. */}}
{{- define "gpumend.agentClusterRules" }}
- {apiGroups: [gpumend.dev], resources: [gpuhealths], verbs: [get, list, watch, create]}
- {apiGroups: [gpumend.dev], resources: [gpuhealths/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
{{- end }}

{{- define "gpumend.agentRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, patch]}
{{- end }}

{{- if .Values.rbac.create }}
{{- $grant := dict "root" . "name" "agent" "account" (include "gpumend.agentAccount" .) }}
{{- include "gpumend.grant" (merge (dict "kind" "ClusterRole" "rules" (include "gpumend.agentClusterRules" .)) $grant) }}
{{- include "gpumend.grant" (merge (dict "kind" "Role" "rules" (include "gpumend.agentRules" .)) $grant) }}
{{- end }}
