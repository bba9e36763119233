{{- define "gpumend.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-gpumend" .Release.Name) (contains "gpumend" .Release.Name) -}}
{{- $name | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{/* The name is fixed: the operator and the command line find gpumend's own pods by it. */}}
{{- define "gpumend.selectorLabels" -}}
app.kubernetes.io/name: gpumend
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpumend.labels" -}}
{{ include "gpumend.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 }}
{{- end }}

{{- define "gpumend.operatorAccount" -}}
{{ .Values.operator.serviceAccount.name | default (printf "%s-operator" (include "gpumend.fullname" .)) }}
{{- end }}

{{- define "gpumend.agentAccount" -}}
{{ .Values.agent.serviceAccount.name | default (printf "%s-agent" (include "gpumend.fullname" .)) }}
{{- end }}

{{- define "gpumend.image" -}}
{{- $image := .Values.image -}}
{{- $registry := $image.registry | default (.Values.global).imageRegistry | default "" | trimSuffix "/" -}}
{{- $name := list $registry $image.repository | compact | join "/" -}}
{{- if $image.digest -}}
image: {{ printf "%s@%s" $name $image.digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" $name ($image.tag | default .Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{- define "gpumend.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* Liveness asks only whether the process's loop turns. It never depends on a GPU or on the API server. */}}
{{- define "gpumend.serving" -}}
ports:
  - {name: metrics, containerPort: 8080}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 3
  timeoutSeconds: 3
  failureThreshold: 200
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 4
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 15
  timeoutSeconds: 10
{{- end }}

{{/* Shared by the operator and the hooks. */}}
{{- define "gpumend.operatorPlacement" -}}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext: {{ toJson .Values.operator.podSecurityContext }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.operator.nodeSelector | toJson }}
tolerations: {{ toJson .Values.operator.tolerations }}
{{- if .Values.operator.affinity }}
affinity: {{ toJson .Values.operator.affinity }}
{{- else }}
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
            {{- range include "gpumend.gpuLabels" . | fromYamlArray }}
            - {key: {{ .key }}, operator: DoesNotExist}
            {{- end }}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 50
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              {{- include "gpumend.selectorLabels" . | nindent 14 }}
              app.kubernetes.io/component: operator
{{- end }}
{{- end }}

{{/*
Any one of these marks an NVIDIA node. The first matches every value because the GPU Operator turns it to "false"
when the last GPU falls off the bus, which is when the agent must stay.
*/}}
{{- define "gpumend.gpuLabels" -}}
- {key: nvidia.com/gpu.present, operator: Exists}
- {key: feature.node.kubernetes.io/pci-10de.present, operator: Exists}
- {key: feature.node.kubernetes.io/pci-0300_10de.present, operator: Exists}
- {key: feature.node.kubernetes.io/pci-0302_10de.present, operator: Exists}
- {key: cloud.google.com/gke-accelerator, operator: Exists}
- {key: k8s.amazonaws.com/accelerator, operator: Exists}
- {key: eks.amazonaws.com/instance-gpu-manufacturer, operator: In, values: [nvidia]}
- {key: karpenter.k8s.aws/instance-gpu-manufacturer, operator: In, values: [nvidia]}
- {key: kubernetes.azure.com/accelerator, operator: In, values: [nvidia]}
{{- end }}

{{/*
To `kubectl apply` a hook is an ordinary Job, so the cleanup would run at install time. Helm with a cluster, Flux and
Argo CD know about hooks, and they list kinds among the capabilities. A bare `helm template` lists only groups.
*/}}
{{- define "gpumend.hooksUnderstood" -}}
{{- if .Capabilities.APIVersions.Has "batch/v1/Job" }}true{{ end -}}
{{- end }}

{{/* A Role or ClusterRole with its binding. Takes root, kind, name, account, rules, and hook for a hook's own. */}}
{{- define "gpumend.grant" -}}
{{- $grant := . -}}
{{- range $suffix := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $grant.kind }}{{ $suffix }}
metadata:
  name: {{ include "gpumend.fullname" $grant.root }}-{{ $grant.name }}
  {{- if eq $grant.kind "Role" }}
  namespace: {{ $grant.root.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "gpumend.labels" $grant.root | nindent 4 }}
  {{- with $grant.hook }}
  annotations: {{- include "gpumend.hookSupport" . | nindent 4 }}
  {{- end }}
{{- if $suffix }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $grant.kind }}
  name: {{ include "gpumend.fullname" $grant.root }}-{{ $grant.name }}
subjects:
  - {kind: ServiceAccount, name: {{ $grant.account | quote }}, namespace: {{ $grant.root.Release.Namespace | quote }}}
{{- else }}
rules: {{- $grant.rules | trim | nindent 2 }}
{{- end }}
{{- end }}
{{ end }}

{{/* Annotations for what a hook's Job needs: made just before it, deleted just after. */}}
{{- define "gpumend.hookSupport" -}}
helm.sh/hook: {{ . }}
helm.sh/hook-weight: "-1"
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}

{{/* Fails on a key that a CRD's schema lacks, which the API server might drop in silence. Takes value, schema, path. */}}
{{- define "gpumend.refuseUnknownKeys" -}}
{{- $at := . -}}
{{- if and (kindIs "map" .value) .schema.properties -}}
  {{- range $key, $value := .value -}}
    {{- $path := printf "%s.%s" $at.path $key -}}
    {{- if not (hasKey $at.schema.properties $key) -}}
      {{- fail (printf "%s is not a field; %s has %s" $path $at.path (keys $at.schema.properties | sortAlpha | join ", ")) -}}
    {{- end -}}
    {{- include "gpumend.refuseUnknownKeys" (dict "value" $value "schema" (get $at.schema.properties $key) "path" $path) -}}
  {{- end -}}
{{- else if and (kindIs "slice" .value) .schema.items -}}
  {{- range $index, $value := .value -}}
    {{- include "gpumend.refuseUnknownKeys" (dict "value" $value "schema" $at.schema.items "path" (printf "%s[%d]" $at.path $index)) -}}
  {{- end -}}
{{- end -}}
{{- end }}
