{{/*
The Job runs as the operator, which alone may withdraw an order, with these rights more. It deletes nothing itself, but
some clusters let only those who may delete an object give it an owner.
*/}}
{{- define "gpumend.cleanupRules" }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [gpumend-pause], verbs: [create, patch, delete]}  # Pause the fleet until the operator is gone.
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpumend-operator], verbs: [delete]}  # Have the leader's Lease go with the operator.
{{- end }}

{{- if and .Values.hooks.cleanup (include "gpumend.hooksUnderstood" .) }}
{{- if .Values.rbac.create }}
{{- include "gpumend.grant" (dict "root" . "kind" "Role" "name" "cleanup" "account" (include "gpumend.operatorAccount" .) "hook" "pre-delete" "rules" (include "gpumend.cleanupRules" .)) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "gpumend.fullname" . }}-cleanup
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpumend.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    # Kept for a day, because its log says which nodes stay cordoned.
    helm.sh/hook-delete-policy: before-hook-creation
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 1
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels:
        {{- include "gpumend.labels" . | nindent 8 }}
        app.kubernetes.io/component: cleanup
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: {{ include "gpumend.operatorAccount" . }}
      restartPolicy: Never
      priorityClassName: {{ .Values.operator.priorityClassName | quote }}
      {{- include "gpumend.operatorPlacement" . | nindent 6 }}
      containers:
        - name: cleanup
          {{- include "gpumend.image" . | nindent 10 }}
          # A hook that fails would stop the uninstall.
          command:
            - sh
            - -c
            - >-
              timeout -k 5 150 gpumend cleanup --namespace={{ .Release.Namespace }} --yes --uninstall ||
              echo "The cleanup did not finish. After the uninstall, run: kubectl gpumend cleanup"
          resources: {{ toJson .Values.operator.resources }}
          securityContext: {{- include "gpumend.unprivileged" . | nindent 12 }}
{{- end }}
