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
    - {apiGroups: [gpumend.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [gpuremediations]}
matchConditions:
  - name: approves
    expression: has(object.spec.approval) && (oldObject == null || object.spec.?approval != oldObject.spec.?approval)
validations:
  - expression: authorizer.requestResource.check('approve').allowed()
    messageExpression: >-
      request.userInfo.username + ' lacks the verb approve on gpuremediations, which the ClusterRole
      {{ include "gpumend.fullname" . }}-approver gives'
    reason: Forbidden
  - expression: object.spec.approval.by == request.userInfo.username
    messageExpression: "'spec.approval.by must be your own user name, ' + request.userInfo.username"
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

{{- if .Values.admissionPolicy.create }}
{{- $policies := list "agent" "orders" "conditions" "approval" }}
{{- if .Values.operator.permissions.externalRemediation }}
{{- $policies = append $policies "leases" }}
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
