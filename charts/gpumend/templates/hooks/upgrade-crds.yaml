{{- define "gpumend.crdRules" }}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [gpuhealths.gpumend.dev, gpujobincidents.gpumend.dev, gpumaintenances.gpumend.dev, gpuremediationpolicies.gpumend.dev, gpuremediations.gpumend.dev], verbs: [get, create, patch]}  # Helm does not upgrade CRDs.
{{- end }}

{{- if and .Values.hooks.upgradeCRDs (include "gpumend.hooksUnderstood" .) }}
{{- $name := printf "%s-upgrade-crds" (include "gpumend.fullname" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpumend.labels" . | nindent 4 }}
  annotations: {{- include "gpumend.hookSupport" "pre-upgrade" | nindent 4 }}
{{- if .Values.rbac.create }}
{{- include "gpumend.grant" (dict "root" . "kind" "ClusterRole" "name" "upgrade-crds" "account" $name "hook" "pre-upgrade" "rules" (include "gpumend.crdRules" .)) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpumend.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 280
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        {{- include "gpumend.labels" . | nindent 8 }}
        app.kubernetes.io/component: upgrade-crds
        # A sidecar would keep the Job from ending.
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- /* Argo CD runs this on a first sync too, before the quota that admits the system classes on GKE exists. */}}
      {{- if not (hasPrefix "system-" .Values.operator.priorityClassName) }}
      priorityClassName: {{ .Values.operator.priorityClassName | quote }}
      {{- end }}
      {{- include "gpumend.operatorPlacement" . | nindent 6 }}
      containers:
        - name: upgrade-crds
          {{- include "gpumend.image" . | nindent 10 }}
          args: [install-crds]
          resources: {{ toJson .Values.operator.resources }}
          securityContext: {{- include "gpumend.unprivileged" . | nindent 12 }}
{{- end }}
