{{- $agent := .Values.agent }}
{{- $real := not $agent.simulatedGPUs }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpumend.fullname" . }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpumend.labels" . | nindent 4 }}
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      {{- include "gpumend.selectorLabels" . | nindent 6 }}
      app.kubernetes.io/component: agent
  {{- if eq $agent.updateStrategy.type "OnDelete" }}
  updateStrategy: {type: OnDelete}
  {{- else }}
  updateStrategy: {{ toJson $agent.updateStrategy }}
  {{- end }}
  template:
    metadata:
      labels:
        {{- $own := set (include "gpumend.labels" . | fromYaml) "app.kubernetes.io/component" "agent" }}
        {{- merge $own $agent.podLabels | toYaml | nindent 8 }}
      {{- with $agent.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "gpumend.agentAccount" . }}
      enableServiceLinks: false
      priorityClassName: {{ $agent.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $agent.nodeSelector | toJson }}
      tolerations: {{ toJson $agent.tolerations }}
      {{- if $agent.affinity }}
      affinity: {{ toJson $agent.affinity }}
      {{- else if and $real (not $agent.nodeSelector) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range include "gpumend.gpuLabels" . | fromYamlArray }}
              - matchExpressions: [{{ toJson . }}]
              {{- end }}
      {{- end }}
      {{- if $real }}
      hostPID: true
      securityContext: {runAsUser: 0, runAsGroup: 0}
      {{- else }}
      securityContext: {{ toJson .Values.operator.podSecurityContext }}
      {{- end }}
      containers:
        - name: agent
          {{- include "gpumend.image" . | nindent 10 }}
          args:
            - agent
            - --node=$(NODE_NAME)
            - --namespace={{ .Release.Namespace }}
            # With no host, it listens on IPv4 and IPv6.
            - --metrics-address=:8080
            - --log-format={{ .Values.logFormat }}
            - --stuck-after={{ $agent.stuckAfter }}
            {{- range $agent.actions }}
            - --allow={{ . }}
            {{- end }}
            {{- range $name, $on := $agent.checks }}
            {{- if not $on }}
            - --disable-check={{ $name }}
            {{- end }}
            {{- end }}
            {{- if $real }}
            {{- range $agent.ignoreRDMA }}
            - {{ printf "--ignore-rdma=%s" . | quote }}
            {{- end }}
            - --host-root=/host
            {{- with $agent.driverRoot }}
            - {{ printf "--driver-root=%s" . | quote }}
            {{- end }}
            {{- with $agent.kubeletRoot }}
            - {{ printf "--kubelet-root=%s" . | quote }}
            {{- end }}
            {{- with $agent.runtimeSocket }}
            - {{ printf "--runtime-socket=%s" . | quote }}
            {{- end }}
            {{- range $agent.rebootCommand }}
            - {{ printf "--reboot-command=%s" . | replace "$" "$$" | quote }}
            {{- end }}
            {{- if not $agent.gpm }}
            - --no-gpm
            {{- end }}
            {{- if not $agent.readStacks }}
            - --no-stacks
            {{- end }}
            {{- else }}
            - --simulate={{ $agent.simulatedGPUs }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # Where NVIDIA's runtime is the default, it would inject the GPUs, and that fails on a broken one.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            - {name: GPUMEND_FORCE_REBOOT_AFTER, value: {{ quote $agent.forceRebootAfter }}}
            {{- with $agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "gpumend.serving" . | nindent 10 }}
          resources: {{ toJson $agent.resources }}
          {{- if $real }}
          # Nothing less opens /dev/kmsg and /dev/nvidia* without claiming a GPU.
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
            {{- with $agent.seLinuxOptions }}
            seLinuxOptions: {{ toJson . }}
            {{- end }}
          {{- else }}
          securityContext: {{- include "gpumend.unprivileged" . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $real }}
            # With propagation, so that a driver container that starts later shows up.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            {{- if $agent.actions }}
            - {name: state, mountPath: /run/gpumend}
            {{- end }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 16Mi}}
        {{- if $real }}
        - {name: host, hostPath: {path: /, type: Directory}}
        {{- if $agent.actions }}
        - {name: state, hostPath: {path: /run/gpumend, type: DirectoryOrCreate}}
        {{- end }}
        {{- end }}
