{{- define "gpumend.viewerRules" }}
- {apiGroups: [gpumend.dev], resources: [gpuhealths, gpujobincidents, gpumaintenances, gpuremediationpolicies, gpuremediations], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [nodes, pods, events], verbs: [get, list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [batch], resources: [jobs], verbs: [list]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [gpumend-pause], verbs: [get]}
{{- end }}

{{- define "gpumend.on-callRules" }}
{{- include "gpumend.viewerRules" . }}
- {apiGroups: [gpumend.dev], resources: [gpuremediations], verbs: [create, patch]}
- {apiGroups: [gpumend.dev], resources: [gpumaintenances], verbs: [create, patch, delete]}
- {apiGroups: [gpumend.dev], resources: [gpuhealths/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- /* A server-side apply names its object, so even the right to create can be held to one name. */}}
- {apiGroups: [""], resources: [configmaps], resourceNames: [gpumend-pause], verbs: [create, patch]}
{{- end }}

{{- define "gpumend.approverRules" }}
{{- include "gpumend.viewerRules" . }}
- {apiGroups: [gpumend.dev], resources: [gpujobincidents, gpuremediations], verbs: [patch, approve]}
{{- end }}

{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gpumend.fullname" . }}-job-owner
  labels:
    {{- include "gpumend.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [gpumend.dev], resources: [gpujobincidents], verbs: [get, list, watch]}
{{- end }}

{{- if and .Values.rbac.create .Values.rbac.userRoles }}
{{- range list "viewer" "on-call" "approver" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gpumend.fullname" $ }}-{{ . }}
  labels: {{- include "gpumend.labels" $ | nindent 4 }}
rules: {{- include (printf "gpumend.%sRules" .) $ | trim | nindent 2 }}
{{- end }}
{{- end }}
