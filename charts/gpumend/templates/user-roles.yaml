{{- define "gpumend.viewerRules" }}
- {apiGroups: [gpumend.dev], resources: [gpuhealths, gpujobincidents, gpumaintenances, gpuremediationpolicies, gpuremediations], verbs: [get, list, watch]}  # status, explain and report.
- {apiGroups: [""], resources: [nodes, pods, events], verbs: [get, list, watch]}  # status, explain and report.
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}  # status, explain and preflight, under DRA.
- {apiGroups: [""], resources: [persistentvolumes], verbs: [list]}  # preflight points out local volumes.
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}  # preflight.
- {apiGroups: [batch], resources: [jobs], verbs: [list]}  # preflight.
- {apiGroups: [scheduling.k8s.io, scheduling.run.ai, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: [get]}  # maintain says which pods it waits for.
- {apiGroups: [scheduling.k8s.io], resources: [workloads], verbs: [get]}  # maintain says which pods it waits for, on Kubernetes 1.35.
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}  # preflight.
- {apiGroups: [kubeflow.org], resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs], verbs: [get]}  # preflight.
- {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: [get]}  # preflight.
- {apiGroups: [argoproj.io], resources: [workflows], verbs: [get]}  # preflight.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}  # See whether the operator and the agents are alive.
- {apiGroups: [""], resources: [configmaps], resourceNames: [gpumend-pause], verbs: [get]}  # See whether the fleet is paused.
{{- end }}

{{- define "gpumend.on-callRules" }}
{{- include "gpumend.viewerRules" . }}
- {apiGroups: [gpumend.dev], resources: [gpuremediations], verbs: [create, patch]}  # repair and release.
- {apiGroups: [gpumend.dev], resources: [gpumaintenances], verbs: [create, patch, delete]}  # maintain.
- {apiGroups: [gpumend.dev], resources: [gpuhealths/status], verbs: [patch]}  # drill.
- {apiGroups: [""], resources: [nodes], verbs: [patch]}  # pause and resume of one node, and accept.
{{- /* A server-side apply names its object, so even the right to create can be held to one name. */}}
- {apiGroups: [""], resources: [configmaps], resourceNames: [gpumend-pause], verbs: [create, patch]}  # pause and resume of the fleet.
{{- end }}

{{- define "gpumend.approverRules" }}
{{- include "gpumend.viewerRules" . }}
- {apiGroups: [gpumend.dev], resources: [gpujobincidents, gpuremediations], verbs: [patch, approve]}  # approve.
{{- end }}

{{- define "gpumend.job-ownerRules" }}
- {apiGroups: [gpumend.dev], resources: [gpujobincidents], verbs: [get, list, watch]}  # explain job/NAME and report -n, for whoever may view the namespace.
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
rules: {{- include "gpumend.job-ownerRules" . | trim | nindent 2 }}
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
