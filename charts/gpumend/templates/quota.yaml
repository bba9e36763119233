{{/* Argo CD and some releases of Helm cut "-gke" from the version, but they pass the cluster's API groups. */}}
{{- $gke := contains "gke" .Capabilities.KubeVersion.Version }}
{{- range .Capabilities.APIVersions }}
{{- $gke = or $gke (contains ".gke.io/" .) (hasPrefix "cloud.google.com/" .) }}
{{- end }}
{{- $clusterUnknown := not (include "gpumend.hooksUnderstood" .) }}
{{- $wanted := toString .Values.priorityQuota }}
{{- if or (eq $wanted "true") (and (eq $wanted "auto") (or $gke $clusterUnknown)) }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "gpumend.fullname" . }}-critical-pods
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpumend.labels" . | nindent 4 }}
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
spec:
  # It has to exist. It is not meant to limit anything.
  hard: {pods: 100k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
