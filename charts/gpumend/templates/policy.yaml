{{- if .Values.policy.create }}
{{- $spec := .Values.policy.spec | default dict }}
{{- $crd := .Files.Get "crds/gpuremediationpolicies.yaml" | fromYaml }}
{{- $schema := (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec }}
{{- include "gpumend.refuseUnknownKeys" (dict "value" $spec "schema" $schema "path" "policy.spec") }}

{{- /* A missing right would otherwise show only in the middle of a repair. */}}
{{- range prepend ($spec.rules | default list) $spec }}
  {{- if and (ne (.mode | default "Observe") "Observe") (not $.Values.agent.actions) }}
    {{- fail (printf "policy.spec asks for mode %s, but with agent.actions empty gpumend can only watch" .mode) }}
  {{- end }}
{{- end }}
{{- $needs := dict
  "deletePods" (hasPrefix "DeletePods" (($spec.drain).onTimeout | default ""))
  "deleteNodes" ($spec.escalation).replaceNode
  "externalRemediation" ($spec.escalation).external
  "deviceTaints" (eq ($spec.isolation | default "") "GPU")
  "checkJobs" ($spec.checks).job }}
{{- range $permission, $needed := $needs }}
  {{- if and $needed $.Values.rbac.create (not (get $.Values.operator.permissions $permission)) }}
    {{- fail (printf "this policy.spec needs operator.permissions.%s=true" $permission) }}
  {{- end }}
{{- end }}
apiVersion: gpumend.dev/v1alpha1
kind: GpuRemediationPolicy
metadata:
  name: default
  labels: {{- include "gpumend.labels" . | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-options: SkipDryRunOnMissingResource=true
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
