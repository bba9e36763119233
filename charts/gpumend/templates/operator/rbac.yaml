{{/* Every rule has a row in docs/privileges.md, and a test holds the two together. */}}
{{- define "gpumend.operatorClusterRules" }}
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [gpumend.dev], resources: [gpuhealths], verbs: [get, list, watch, patch]}
- {apiGroups: [gpumend.dev], resources: [gpumaintenances, gpuremediationpolicies], verbs: [get, list, watch]}
- {apiGroups: [gpumend.dev], resources: [gpujobincidents, gpuremediations], verbs: [get, list, watch, create, delete]}
- {apiGroups: [gpumend.dev], resources: [gpujobincidents/status, gpumaintenances/status], verbs: [patch]}
- {apiGroups: [gpumend.dev], resources: [gpuhealths/status, gpuremediationpolicies/status, gpuremediations/status], verbs: [patch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [get]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
- {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [kured], verbs: [get]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
{{- if .Values.agent.actions }}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
{{- if .Values.operator.permissions.deletePods }}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- end }}
{{- if .Values.operator.permissions.deleteNodes }}
- {apiGroups: [""], resources: [nodes], verbs: [delete]}
{{- end }}
{{- if .Values.operator.permissions.externalRemediation }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, update, delete]}
{{- end }}
{{- end }}
{{- end }}

{{- define "gpumend.operatorRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
{{- if and .Values.agent.actions .Values.operator.permissions.checkJobs }}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, create, delete]}
{{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $grant := dict "root" . "name" "operator" "account" (include "gpumend.operatorAccount" .) }}
{{- include "gpumend.grant" (merge (dict "kind" "ClusterRole" "rules" (include "gpumend.operatorClusterRules" .)) $grant) }}
{{- include "gpumend.grant" (merge (dict "kind" "Role" "rules" (include "gpumend.operatorRules" .)) $grant) }}

{{- if and .Values.agent.actions .Values.operator.permissions.externalRemediation }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gpumend.fullname" . }}-external
  labels: {{- include "gpumend.labels" . | nindent 4 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {rbac.ext-remediation/aggregate-to-ext-remediation: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "gpumend.fullname" . }}-external
  labels: {{- include "gpumend.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "gpumend.fullname" . }}-external}
subjects:
  - {kind: ServiceAccount, name: {{ $grant.account | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
