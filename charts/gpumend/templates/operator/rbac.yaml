{{/* Each rule of the chart is one line that ends in its reason. `make generate` makes docs/reference/rights.md of them. */}}
{{- define "gpumend.operatorClusterRules" }}
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}  # Select nodes, see other controllers' marks, and find the pods in a repair's way.
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}  # The GpuHealthy condition.
- {apiGroups: [""], resources: [events], verbs: [create]}  # Tell the owners of nodes and pods what happened.
- {apiGroups: [gpumend.dev], resources: [gpuhealths], verbs: [get, list, watch, patch]}  # Read faults. Write orders, questions about a job's pods, and the request to let go of the driver.
- {apiGroups: [gpumend.dev], resources: [gpumaintenances, gpuremediationpolicies], verbs: [get, list, watch]}  # Read policies and planned work.
- {apiGroups: [gpumend.dev], resources: [gpujobincidents, gpuremediations], verbs: [get, list, watch, create, delete]}  # Open a record, and delete it when its retention ends.
- {apiGroups: [gpumend.dev], resources: [gpujobincidents/status, gpumaintenances/status], verbs: [patch]}  # Progress.
- {apiGroups: [gpumend.dev], resources: [gpuhealths/status, gpuremediationpolicies/status, gpuremediations/status], verbs: [patch]}  # Budgets in use, and progress. Of a GpuHealth, admission allows only the conditions.
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}  # See which GPUs a pod's DRA claims have.
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}  # Find a GPU's name under DRA, and see when its driver withdraws it.
- {apiGroups: [batch], resources: [jobs], verbs: [get]}  # Find the JobSet above a Job, and warn if a restart would end it.
- {apiGroups: [apps], resources: [statefulsets], verbs: [get]}  # Find the LeaderWorkerSet above a StatefulSet.
- {apiGroups: [apps], resources: [replicasets], verbs: [get]}  # Find the Deployment of a hung server.
- {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}  # Find the RayJob or RayService above a RayCluster.
- {apiGroups: [scheduling.k8s.io, scheduling.run.ai, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.x-k8s.io], resources: [podgroups], verbs: [get]}  # Tell a gang from independent replicas.
- {apiGroups: [scheduling.k8s.io], resources: [workloads], verbs: [get]}  # Tell a gang from independent replicas, on Kubernetes 1.35.
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}  # Warn if a restart would end the job.
- {apiGroups: [kubeflow.org], resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs], verbs: [get]}  # Warn if a restart would end the job.
- {apiGroups: [ray.io], resources: [rayjobs], verbs: [get]}  # Warn if a restart would end the job.
- {apiGroups: [argoproj.io], resources: [workflows], verbs: [get]}  # Warn if a restart would end the job.
- {apiGroups: [apps], resources: [daemonsets], resourceNames: ["{{ .Values.operator.kured.daemonSet }}"], verbs: [get]}  # See which node kured is rebooting.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}  # See whether medik8s holds a node. Its namespace may not exist yet, so a Role will not do.
{{- if .Values.agent.actions }}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}  # Cordon, taint, and pause monitors by label.
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}  # Drain a node or restart a hung job, within disruption budgets.
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}  # The conditions gpumend.dev/GpuFault and gpumend.dev/EvictionPlanned, and the annotation gpumend.dev/evict-at. Admission allows nothing else.
{{- if .Values.operator.permissions.deletePods }}
- {apiGroups: [""], resources: [pods], verbs: [delete]}  # A drain.onTimeout that goes past a disruption budget.
{{- end }}
{{- if .Values.operator.permissions.deleteNodes }}
- {apiGroups: [""], resources: [nodes], verbs: [delete]}  # The ReplaceNode step.
{{- end }}
{{- if .Values.operator.permissions.deviceTaints }}
- {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [get, list, watch, create, delete]}  # Take out one GPU. Admission allows only gpumend's own rules, each for one named device.
{{- end }}
{{- if .Values.operator.permissions.externalRemediation }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, update, delete]}  # Hold the medik8s node Lease. Admission allows only that namespace and gpumend's.
{{- end }}
{{- end }}
{{- end }}

{{- define "gpumend.operatorRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, create, update]}  # Leader election, and the agents' heartbeats.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}  # The fleet's pause.
{{- if and .Values.agent.actions .Values.operator.permissions.checkJobs }}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, create, delete]}  # A policy's checks.job and networkTest.job.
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
