{{/* RBAC cannot say "its own node's". The admission policy does. */}}
{{- define "gpumend.agentClusterRules" }}
- {apiGroups: [gpumend.dev], resources: [gpuhealths], verbs: [get, list, watch, create]}  # Create its own, and see orders.
- {apiGroups: [gpumend.dev], resources: [gpuhealths/status], verbs: [patch]}  # Report faults, and answer orders.
- {apiGroups: [""], resources: [nodes], verbs: [get]}  # Make the Node the owner of its GpuHealth.
{{- end }}

{{- define "gpumend.agentRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update, patch]}  # Its heartbeat.
{{- end }}

{{- if .Values.rbac.create }}
{{- $grant := dict "root" . "name" "agent" "account" (include "gpumend.agentAccount" .) }}
{{- include "gpumend.grant" (merge (dict "kind" "ClusterRole" "rules" (include "gpumend.agentClusterRules" .)) $grant) }}
{{- include "gpumend.grant" (merge (dict "kind" "Role" "rules" (include "gpumend.agentRules" .)) $grant) }}
{{- end }}
