{{- define "gpumend.admission.agent" }}
matchConstraints:
  resourceRules:
    - apiGroups: [gpumend.dev]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE, DELETE]
      resources: [gpuhealths, gpuhealths/status]
    - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [leases]}
matchConditions:
  - name: is-agent
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "gpumend.agentAccount" . }}'
variables:
  - name: node
    expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
validations:
  - expression: variables.node != ''
    message: an agent must use its pod's token, which names its node
    reason: Forbidden
  - expression: request.name == variables.node
    messageExpression: "'the agent on ' + variables.node + ' may write only the GpuHealth and the Lease of that name'"
    reason: Forbidden
  - expression: request.resource.resource != 'leases' || request.name != 'gpumend-operator'
    message: an agent may not write the operator's Lease
    reason: Forbidden
  - expression: request.operation != 'CREATE' || request.resource.resource == 'leases' || dyn(object).?spec.orValue({}) == {}
    message: an agent may not write a spec
    reason: Forbidden
{{- end }}

{{- define "gpumend.admission.orders" }}
{{- $operator := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "gpumend.operatorAccount" .) }}
matchConstraints:
  resourceRules:
    - {apiGroups: [gpumend.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [gpuhealths]}
matchConditions:
  - name: is-not-operator
    expression: {{ printf "!(request.userInfo.username in %s)" (prepend .Values.admissionPolicy.extraOperators $operator | toJson) | toJson }}
validations:
  - expression: >-
      oldObject == null ? !object.?spec.?order.hasValue()
      : dyn(object).?spec.orValue({}) == dyn(oldObject).?spec.orValue({})
    message: only the operator writes the spec of a GpuHealth; create a GpuRemediation to ask for a repair
    reason: Forbidden
{{- end }}

{{/* Faults and answers to orders are evidence. The operator acts on them, so it may not write them. */}}
{{- define "gpumend.admission.conditions" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [gpumend.dev], apiVersions: ["*"], operations: [UPDATE], resources: [gpuhealths/status]}
matchConditions:
  - name: is-operator
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "gpumend.operatorAccount" . }}'
variables:
  - {name: after, expression: "dyn(object).?status.orValue({})"}
  - {name: before, expression: "dyn(oldObject).?status.orValue({})"}
validations:
  - expression: >-
      variables.after.all(key, key == 'conditions' || (key in variables.before && variables.before[key] == variables.after[key]))
      && variables.before.all(key, key == 'conditions' || key in variables.after)
    message: of a GpuHealth's status, the operator writes only the conditions
    reason: Forbidden
{{- end }}

{{- define "gpumend.admission.approval" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [gpumend.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [gpujobincidents, gpuremediations]}
matchConditions:
  - name: approves
    expression: has(object.spec.approval) && (oldObject == null || object.spec.?approval != oldObject.spec.?approval)
validations:
  - expression: authorizer.requestResource.check('approve').allowed()
    messageExpression: >-
      request.userInfo.username + ' lacks the verb approve on ' + request.resource.resource + ', which the ClusterRole
      {{ include "gpumend.fullname" . }}-approver gives'
    reason: Forbidden
  - expression: object.spec.approval.by == request.userInfo.username
    messageExpression: "'spec.approval.by must be your own user name, ' + request.userInfo.username"
    reason: Forbidden
{{- end }}

{{/* A job's owner trusts what an incident says, and its status records that the one restart was made. */}}
{{- define "gpumend.admission.incidents" }}
{{- $operator := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "gpumend.operatorAccount" .) }}
matchConstraints:
  resourceRules:
    - {apiGroups: [gpumend.dev], apiVersions: ["*"], operations: [CREATE], resources: [gpujobincidents]}
    - {apiGroups: [gpumend.dev], apiVersions: ["*"], operations: [UPDATE], resources: [gpujobincidents/status]}
validations:
  - expression: {{ printf "request.userInfo.username in %s" (prepend .Values.admissionPolicy.extraOperators $operator | toJson) | toJson }}
    message: only the operator creates a GpuJobIncident or writes its status
    reason: Forbidden
{{- end }}

{{/* The right to patch pods/status also reaches a pod's labels, phase and addresses, so it is narrowed here. */}}
{{- define "gpumend.admission.pods" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: ["*"], operations: [UPDATE], resources: [pods/status]}
matchConditions:
  - name: is-operator
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "gpumend.operatorAccount" . }}'
variables:
  - {name: after, expression: "dyn(object).?status.orValue({})"}
  - {name: before, expression: "dyn(oldObject).?status.orValue({})"}
  - {name: ours, expression: "['gpumend.dev/GpuFault', 'gpumend.dev/EvictionPlanned']"}
  - {name: othersAfter, expression: "variables.after.?conditions.orValue([]).filter(c, !(c.type in variables.ours))"}
  - {name: othersBefore, expression: "variables.before.?conditions.orValue([]).filter(c, !(c.type in variables.ours))"}
  - {name: metaAfter, expression: "dyn(object).metadata"}
  - {name: metaBefore, expression: "dyn(oldObject).metadata"}
  - {name: notesAfter, expression: "variables.metaAfter.?annotations.orValue({})"}
  - {name: notesBefore, expression: "variables.metaBefore.?annotations.orValue({})"}
validations:
  - expression: >-
      variables.after.all(key, key == 'conditions' || (key in variables.before && variables.before[key] == variables.after[key]))
      && variables.before.all(key, key == 'conditions' || key in variables.after)
    message: of a pod's status, the operator writes only the conditions gpumend.dev/GpuFault and gpumend.dev/EvictionPlanned
    reason: Forbidden
  {{- /* A strategic merge may change the order of the conditions. */}}
  - expression: >-
      size(variables.othersAfter) == size(variables.othersBefore)
      && variables.othersAfter.all(c, c in variables.othersBefore)
      && variables.othersBefore.all(c, c in variables.othersAfter)
    message: of a pod's conditions, the operator writes only the conditions gpumend.dev/GpuFault and gpumend.dev/EvictionPlanned
    reason: Forbidden
  - expression: >-
      variables.metaAfter.all(key, key in ['managedFields', 'annotations'] || (key in variables.metaBefore && variables.metaBefore[key] == variables.metaAfter[key]))
      && variables.metaBefore.all(key, key in ['managedFields', 'annotations'] || key in variables.metaAfter)
      && variables.notesAfter.all(key, key == 'gpumend.dev/evict-at' || (key in variables.notesBefore && variables.notesBefore[key] == variables.notesAfter[key]))
      && variables.notesBefore.all(key, key == 'gpumend.dev/evict-at' || key in variables.notesAfter)
    message: the operator may not change a pod's metadata, but for the annotation gpumend.dev/evict-at
    reason: Forbidden
{{- end }}

{{/* A Role cannot be made in a namespace that is not there yet, so that right is granted widely and narrowed here. */}}
{{- define "gpumend.admission.leases" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [coordination.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [leases]}
matchConditions:
  - name: is-operator
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "gpumend.operatorAccount" . }}'
validations:
  - expression: request.namespace in ['{{ .Release.Namespace }}', 'medik8s-leases']
    message: the operator writes Leases only in its own namespace and in medik8s-leases
    reason: Forbidden
{{- end }}

{{/* A field that a selector lacks matches every device, and NoExecute removes pods past their disruption budgets. */}}
{{- define "gpumend.admission.device-taints" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [devicetaintrules]}
matchConditions:
  - name: is-operator
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "gpumend.operatorAccount" . }}'
variables:
  - {name: selector, expression: "dyn(object).spec.?deviceSelector.orValue({})"}
  - {name: taint, expression: "dyn(object).spec.taint"}
validations:
  - expression: request.name.endsWith('.gpumend.dev')
    message: the operator writes only its own DeviceTaintRules, whose names end in .gpumend.dev
    reason: Forbidden
  - expression: >-
      request.operation == 'DELETE' || (
      variables.selector.?driver.orValue('') == 'gpu.nvidia.com'
      && variables.selector.?pool.orValue('') != '' && variables.selector.?device.orValue('') != ''
      && request.name == variables.selector.device + '.' + variables.selector.pool + '.gpumend.dev')
    message: a DeviceTaintRule of the operator's selects one device of gpu.nvidia.com, and is named DEVICE.POOL.gpumend.dev
    reason: Forbidden
  - expression: request.operation == 'DELETE' || (variables.taint.key == 'gpumend.dev/unhealthy' && variables.taint.effect == 'NoSchedule')
    message: the operator sets only the taint gpumend.dev/unhealthy, with the effect NoSchedule
    reason: Forbidden
{{- end }}

{{- if .Values.admissionPolicy.create }}
{{- $policies := list "agent" "orders" "conditions" "approval" "incidents" }}
{{- if .Values.agent.actions }}
{{- $policies = append $policies "pods" }}
{{- end }}
{{- if .Values.operator.permissions.externalRemediation }}
{{- $policies = append $policies "leases" }}
{{- end }}
{{- if .Values.operator.permissions.deviceTaints }}
{{- $policies = append $policies "device-taints" }}
{{- end }}
{{- range $policies }}
{{- $name := printf "%s-%s" (include "gpumend.fullname" $) . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "gpumend.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  {{- include (printf "gpumend.admission.%s" .) $ | trim | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "gpumend.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
