# Generated from operator/gpumend/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuremediationpolicies.gpumend.dev
  labels:
    app.kubernetes.io/name: gpumend
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: gpumend.dev
  scope: Cluster
  names:
    kind: GpuRemediationPolicy
    listKind: GpuRemediationPolicyList
    plural: gpuremediationpolicies
    singular: gpuremediationpolicy
    shortNames:
    - gpupolicy
    categories:
    - gpumend
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: .spec.mode
    - name: State
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Nodes
      type: integer
      jsonPath: .status.nodes
    - name: Cordoned
      type: integer
      jsonPath: .status.cordoned
    - name: Repairing
      type: integer
      jsonPath: .status.repairing
    - name: Quarantined
      type: integer
      jsonPath: .status.quarantined
    - name: Queued
      type: integer
      jsonPath: .status.queued
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Priority
      type: integer
      jsonPath: .spec.priority
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: What gpumend may do, on which nodes, and when. Every field has
          a default.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              mode:
                enum:
                - Observe
                - Approve
                - Enforce
                type: string
                default: Observe
                description: Observe records the plan and changes nothing. Approve
                  cordons, then asks. Enforce acts.
              nodeSelector:
                properties:
                  matchLabels:
                    additionalProperties:
                      type: string
                    default: {}
                    description: Labels that must all be there.
                    type: object
                  matchExpressions:
                    default: []
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: A label.
                          maxLength: 317
                          minLength: 1
                          type: string
                        operator:
                          description: How it relates to `values`.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          default: []
                          description: For In and NotIn.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 256
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: values is required with In and NotIn, and not allowed
                          with Exists and DoesNotExist
                        rule: (self.operator in ['In', 'NotIn']) == (size(self.values)
                          > 0)
                    maxItems: 32
                    type: array
                type: object
                default: {}
                description: The nodes that this policy is for. Empty selects every
                  GPU node.
              priority:
                default: 0
                description: Of the policies that select a node, the highest wins;
                  in a tie, the first by name.
                type: integer
              suspend:
                default: false
                description: Begin no cordon, eviction or step. Steps under way finish,
                  and nodes that pass their checks return.
                type: boolean
              isolation:
                default: Node
                description: What a fault of one card takes out. GPU needs DRA and
                  DeviceTaintRules; without them the node is held.
                enum:
                - Node
                - GPU
                type: string
              budget:
                properties:
                  maxRepairing:
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count of 0 or more, or a percentage from
                        0% to 100%
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[0-9]{1,2})%$'')'
                    description: 'Nodes being drained or repaired at once: a count,
                      or a share of the selected nodes rounded up. Unset, it is 10%
                      and at most 5.'
                  maxCordoned:
                    default: 25%
                    description: Nodes held at once. A lone GPU counts as its share
                      of one. Past it, faults are reported and queued.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count of 0 or more, or a percentage from
                        0% to 100%
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[0-9]{1,2})%$'')'
                  maxQuarantined:
                    default: 10%
                    description: Quarantined nodes that do not count against maxCordoned.
                      Any more do.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count of 0 or more, or a percentage from
                        0% to 100%
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[0-9]{1,2})%$'')'
                  maxRepairsPerHour:
                    default: 30
                    description: Repairs begun in any hour. Restarts of workloads
                      have the same limit, counted apart.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count of 0 or more, or a percentage from
                        0% to 100%
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[0-9]{1,2})%$'')'
                  maxFailuresInARow:
                    default: 3
                    description: This many failed repairs in a row, on different nodes,
                      stop new ones until `kubectl gpumend resume`.
                    minimum: 1
                    type: integer
                type: object
                default: {}
                description: How much of the fleet may be out at once.
              rules:
                default: []
                description: Overrides for the default ladder. The first rule that
                  matches a fault applies.
                items:
                  properties:
                    name:
                      default: ''
                      description: For the reader.
                      maxLength: 63
                      type: string
                    match:
                      properties:
                        kinds:
                          default: []
                          description: Any of these kinds. Empty matches all.
                          items:
                            enum:
                            - GspTimeout
                            - Hung
                            - StuckUtilization
                            - StalledUtilization
                            - Lost
                            - InitFailed
                            - ResetRequired
                            - MemoryError
                            - LinkError
                            - Slowdown
                            - ApplicationError
                            - Other
                            type: string
                          maxItems: 16
                          type: array
                        xids:
                          default: []
                          description: Any of these Xid codes. Empty matches all.
                          items:
                            minimum: 0
                            type: integer
                          maxItems: 256
                          type: array
                        components:
                          items:
                            description: The part of a machine that a fault is in.
                            enum:
                            - GPU
                            - NIC
                            - NVSwitch
                            - Host
                            type: string
                          maxItems: 8
                          type: array
                          description: Any of these components. Without one, the rule
                            gives no steps to a whole-node fault, such as a port that
                            is down, a slowdown, a PCIe error, a kernel crash or a
                            node signal.
                        sources:
                          items:
                            maxLength: 317
                            minLength: 1
                            type: string
                          maxItems: 32
                          type: array
                          description: 'Any of these sources: KernelLog, Probe, NodeSignal,
                            Expect, Kubelet, NetworkTest, or another probe''s name.'
                        codes:
                          items:
                            maxLength: 317
                            minLength: 1
                            type: string
                          maxItems: 64
                          type: array
                          description: Any of these codes, such as port-down or the
                            name of a node signal.
                        minCount:
                          default: 1
                          description: Seen at least this often.
                          minimum: 1
                          type: integer
                        minDuration:
                          default: 0s
                          description: First seen at least this long ago.
                          maxLength: 72
                          pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                          type: string
                      type: object
                      default: {}
                      description: Which faults the rule is for. An Info fault matches
                        only a rule that names its kind, Xid or code.
                    steps:
                      items:
                        enum:
                        - WaitForRecovery
                        - RestartWorkload
                        - ResetGPU
                        - RebootNode
                        - External
                        - ReplaceNode
                        - Quarantine
                        type: string
                      maxItems: 7
                      type: array
                      x-kubernetes-list-type: set
                      description: The steps to use, always tried weakest first and
                        ending in Quarantine. An empty list reports only. Unset, the
                        ladder starts at the fault's own remedy.
                    severity:
                      enum:
                      - Info
                      - Degraded
                      - Critical
                      type: string
                      description: Replaces the fault's severity. Unset, an Info fault
                        that is given steps becomes Critical.
                    mode:
                      enum:
                      - Observe
                      - Approve
                      - Enforce
                      type: string
                      description: Replaces the policy's mode for these faults.
                  type: object
                maxItems: 64
                type: array
              expect:
                properties:
                  gpus:
                    minimum: 1
                    type: integer
                    description: Physical GPUs that each node must have.
                  rdmaPorts:
                    minimum: 1
                    type: integer
                    description: RDMA ports that each node must have, active or switched
                      off. Only the agent can count them.
                type: object
                description: What every node must have. One that has less is cordoned,
                  and never drained for that.
              nodeSignals:
                items:
                  properties:
                    name:
                      description: The code of the fault that it raises.
                      maxLength: 63
                      minLength: 1
                      type: string
                    condition:
                      properties:
                        type:
                          description: The type of a Node condition.
                          maxLength: 317
                          minLength: 1
                          type: string
                        status:
                          default: 'True'
                          description: The status that means trouble.
                          enum:
                          - 'True'
                          - 'False'
                          - Unknown
                          type: string
                        reason:
                          maxLength: 317
                          minLength: 1
                          type: string
                          description: Only with this reason.
                      required:
                      - type
                      type: object
                      description: A Node condition.
                    label:
                      properties:
                        key:
                          description: A Node label.
                          maxLength: 317
                          minLength: 1
                          type: string
                        value:
                          maxLength: 63
                          type: string
                          description: Only with this value.
                      required:
                      - key
                      type: object
                      description: A Node label.
                    taint:
                      properties:
                        key:
                          description: The key of a Node taint.
                          maxLength: 317
                          minLength: 1
                          type: string
                        value:
                          maxLength: 63
                          type: string
                          description: Only with this value.
                        effect:
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                          description: Only with this effect.
                      required:
                      - key
                      type: object
                      description: A Node taint.
                    severity:
                      enum:
                      - Info
                      - Degraded
                      - Critical
                      type: string
                      default: Degraded
                      description: Critical evicts GPU pods at once. Degraded lets
                        them finish. Info only reports.
                    remedy:
                      enum:
                      - None
                      - WaitForRecovery
                      - RestartWorkload
                      - ResetGPU
                      - RebootNode
                      - Quarantine
                      type: string
                      default: WaitForRecovery
                      description: The step to start at. WaitForRecovery returns the
                        node when the signal has gone.
                    leadTime:
                      maxLength: 72
                      pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                      type: string
                      description: The value is a Unix time in seconds, and the signal
                        counts from this long before it until a day after. For GKE's
                        scheduled-maintenance-time it is by default an hour, plus
                        `drain.degradedFinishWithin` unless Critical.
                    evict:
                      type: boolean
                      description: With false, the node is only cordoned while it
                        waits. That is the default for the notices of AKS, EKS and
                        OKE, which can come days ahead, unless they are Critical.
                    untilReboot:
                      type: boolean
                      description: The node stays held after the signal has gone,
                        until it reboots or is released. The default for OKE's notice.
                    needsApproval:
                      type: boolean
                      description: Its steps wait for approval even in mode Enforce.
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: exactly one of condition, label and taint is required
                    rule: '[has(self.condition), has(self.label), has(self.taint)].exists_one(given,
                      given)'
                  - message: gpumend sets GpuHealthy itself, so the node would never
                      return
                    rule: '!has(self.condition) || self.condition.type != ''GpuHealthy'''
                  - message: gpumend's own cordon sets this taint, so the node would
                      never return
                    rule: '!has(self.taint) || !(self.taint.key in [''gpumend.dev/unhealthy'',
                      ''node.kubernetes.io/unschedulable''])'
                  - message: leadTime needs a label or a taint, whose value is a time
                    rule: '!has(self.leadTime) || !has(self.condition)'
                  - message: evict and untilReboot need the remedy WaitForRecovery
                    rule: '!(has(self.evict) || has(self.untilReboot)) || self.remedy
                      == ''WaitForRecovery'''
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                description: Node conditions, labels and taints that count as faults.
              topology:
                properties:
                  rack:
                    default:
                    - nvidia.com/gpu.clique
                    - accelerator.topograph.run/domain
                    - network.topology.nvidia.com/accelerator
                    - topology.k8s.aws/ultraserver-id
                    - oci.oraclecloud.com/host.gpu_memory_fabric_id
                    description: Node labels that name the NVLink clique, such as
                      an NVL72 rack. The first that a node has applies.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                  switch:
                    default:
                    - fabric.topograph.run/tier-0
                    - network.topology.nvidia.com/leaf
                    - cloud.google.com/gce-topology-subblock
                    - topology.k8s.aws/network-node-layer-3
                    - oci.oraclecloud.com/rdma.local_block_id
                    description: Node labels that name the nearest network switch.
                      The first that a node has applies.
                    items:
                      maxLength: 317
                      minLength: 1
                      type: string
                    maxItems: 16
                    type: array
                type: object
                default: {}
                description: The labels that say which rack and switch a node belongs
                  to.
              drain:
                properties:
                  bystandersFinishWithin:
                    default: 0s
                    description: How long after the cordon pods on the node's other
                      GPUs, or on none, may keep running before a step evicts them.
                      A Deployment's pod without a GPU is not waited for, and leaves
                      with the last pod that is.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  degradedFinishWithin:
                    default: 4h
                    description: The same for the pods on the faulty GPUs too, when
                      the faults are only Degraded.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  noticePeriod:
                    default: 30m
                    description: 'The least time between its notice and its eviction
                      by a repair, for a pod whose work nothing would bring back:
                      one with no controller, a Kubeflow or JupyterHub notebook, or
                      a StatefulSet''s with `gpumend.dev/stuck-after: never`. A pod
                      whose own GPU is dead gets none, and nor does one that came
                      after the cordon.'
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  slurmFinishWithin:
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                    description: How long after the cordon a repair evicts a Slurm
                      worker that Slurm has not drained, and so ends its jobs. Unset,
                      it never does.
                  blockedAfter:
                    default: 3m
                    description: A drain that is blocked for this long alerts and
                      frees its repair slot.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  retryAfter:
                    default: 5m
                    description: When a blocked drain, or an order that found the
                      GPU busy, is tried again.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  timeout:
                    default: 1h
                    description: How long a pod's eviction may be refused before `onTimeout`
                      applies to it.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  onTimeout:
                    default: Wait
                    description: 'Wait keeps trying. Quarantine gives up. The other
                      two delete pods past their disruption budget, with their own
                      grace period: only pods whose GPU has a Critical hardware fault,
                      or all of them.'
                    enum:
                    - Wait
                    - Quarantine
                    - DeletePodsOnFaultyGPU
                    - DeletePods
                    type: string
                  terminationMargin:
                    default: 2m
                    description: 'A pod that outlives its grace period by this much
                      cannot die: that rules out a reset. At least 5s.'
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  quietFor:
                    default: 10s
                    description: How long the node must stay empty after evicting
                      a pod that tolerates the cordon and so may come back, and before
                      the load test of a single card.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                type: object
                default: {}
                description: How pods leave.
              maintenanceWindows:
                default: []
                description: When chosen steps may begin. With none, at any time.
                items:
                  properties:
                    schedule:
                      description: When the window opens, as five cron fields.
                      maxLength: 200
                      pattern: ^[0-9A-Za-z*/,#-]+( [0-9A-Za-z*/,#-]+){4}$
                      type: string
                    duration:
                      description: How long it stays open.
                      maxLength: 72
                      pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                      type: string
                    timeZone:
                      default: UTC
                      description: An IANA name such as Europe/Berlin.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: must be an IANA time zone
                        rule: timestamp('2000-01-01T00:00:00Z').getHours(self) >=
                          0
                    steps:
                      default:
                      - RebootNode
                      - External
                      - ReplaceNode
                      description: These steps, and the drain before them, begin only
                        inside a window that lists them. A cordon never waits.
                      items:
                        enum:
                        - WaitForRecovery
                        - RestartWorkload
                        - ResetGPU
                        - RebootNode
                        - External
                        - ReplaceNode
                        - Quarantine
                        type: string
                      maxItems: 7
                      type: array
                      x-kubernetes-list-type: set
                  required:
                  - schedule
                  - duration
                  type: object
                maxItems: 16
                type: array
              limits:
                properties:
                  reboots:
                    default: 2
                    description: Reboots of one node within `rebootsWithin`. External
                      repairs have the same limit, counted apart.
                    minimum: 0
                    type: integer
                  rebootsWithin:
                    default: 7d
                    description: The period for `reboots`.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  resets:
                    default: 3
                    description: Resets of one GPU within `resetsWithin`.
                    minimum: 0
                    type: integer
                  resetsWithin:
                    default: 24h
                    description: The period for `resets`.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  restarts:
                    default: 3
                    description: Restarts of one workload, on any nodes, within `restartsWithin`.
                      After that it is only reported. Restarts of one node's device
                      plugin have the same limit.
                    minimum: 0
                    type: integer
                  restartsWithin:
                    default: 24h
                    description: The period for `restarts`.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  recoveries:
                    default: 3
                    description: Times within `resetsWithin` that a cordoned node
                      may recover by itself. The next time it is quarantined.
                    minimum: 0
                    type: integer
                  hardwareEpisodes:
                    minimum: 2
                    type: integer
                    description: A machine with this many hardware episodes in 28
                      days is quarantined, even if it passes its checks. Unset, it
                      is only reported.
                type: object
                default: {}
                description: Repeat limits. A step at its limit is skipped.
              timers:
                properties:
                  stuckAfter:
                    default: 35m
                    description: How long a job must hang, or utilization be stuck,
                      before acting. Frameworks' own time-outs should go first.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  deadlockAfter:
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                    description: The same for a hang that is proven. Unset, it is
                      2m, and nothing after a Critical fault under the job; but a
                      `stuckAfter` that is shorter, or is above its default, applies
                      instead.
                  idleAfter:
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                    description: A job in which no rank has done anything for this
                      long, and at least 10m, is restarted. Unset, it never is.
                  jobRestart:
                    default: 30s
                    description: How long a hung job's controller gets, after the
                      suspect's eviction, before the other members are evicted.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  sharedWithin:
                    default: 2m
                    description: How long evictions for a NIC, NVLink or power fault
                      wait. Three nodes in this time are a shared incident.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  clearFor:
                    default: 1m
                    description: How long a fault must stay away before WaitForRecovery
                      checks the node.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  recovery:
                    default: 30m
                    description: How long WaitForRecovery waits before it asks for
                      a person, or goes on to the fault's next remedy.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  reset:
                    default: 10m
                    description: Deadline for a reset order.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  reboot:
                    default: 30m
                    description: Deadline for the agent to report a new boot ID.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  external:
                    default: 30m
                    description: Deadline for External and ReplaceNode.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  verify:
                    default: 15m
                    description: Deadline for the checks, not counting `settle`. It
                      is doubled for a driver that is slow to arrive.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  recheck:
                    default: 30s
                    description: When an inconclusive check is run again.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  settle:
                    default: 1m
                    description: How long no new fault may appear after the checks.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  monitors:
                    default: 5m
                    description: How long to wait for paused monitors to stop before
                      the reset is tried anyway.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  agent:
                    default: 30m
                    description: How long a step waits for a silent agent before the
                      ladder climbs.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  nodeReturn:
                    default: 2m
                    description: How long a deleted Node may take to register again
                      before its repair is cancelled.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  yieldFor:
                    default: 30m
                    description: How long to leave a node to EKS auto repair, which
                      does not say whether it is switched on.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  waiting:
                    default: 1h
                    description: A wait for budget or for another controller that
                      lasts this long asks for a person.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  retention:
                    default: 30d
                    description: How long finished repairs are kept, and at least
                      as long as a repeat limit needs them.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                type: object
                default: {}
                description: Deadlines and delays.
              reset:
                properties:
                  monitors:
                    default:
                    - nodeLabel: nvidia.com/gpu.deploy.device-plugin
                      pausedValue: 'false'
                      addIfAbsent: false
                    - nodeLabel: nvidia.com/gpu.deploy.dcgm
                      pausedValue: 'false'
                      addIfAbsent: false
                    - nodeLabel: nvidia.com/gpu.deploy.dcgm-exporter
                      pausedValue: 'false'
                      addIfAbsent: false
                    - nodeLabel: nvidia.com/gpu.deploy.gpu-feature-discovery
                      pausedValue: 'false'
                      addIfAbsent: false
                    - nodeLabel: nvidia.com/gpu.deploy.dcgm-dra
                      pausedValue: 'false'
                      addIfAbsent: false
                    - nodeLabel: nvidia.com/gpu.deploy.dcgm-exporter-dra
                      pausedValue: 'false'
                      addIfAbsent: false
                    - nodeLabel: nvidia.com/gpu.deploy.client
                      pausedValue: 'false'
                      addIfAbsent: false
                    description: Labels that are changed for a reset and put back
                      after it. The default covers the GPU Operator and GKE.
                    items:
                      properties:
                        nodeLabel:
                          description: A node label that the monitor's DaemonSet selects.
                          maxLength: 317
                          minLength: 1
                          type: string
                        pausedValue:
                          default: 'false'
                          description: The value that stops it.
                          maxLength: 63
                          type: string
                        addIfAbsent:
                          default: false
                          description: Set the label even on a node that does not
                            have it.
                          type: boolean
                      required:
                      - nodeLabel
                      type: object
                    maxItems: 32
                    type: array
                  extraMonitors:
                    default: []
                    description: More of them, without repeating the default.
                    items:
                      properties:
                        nodeLabel:
                          description: A node label that the monitor's DaemonSet selects.
                          maxLength: 317
                          minLength: 1
                          type: string
                        pausedValue:
                          default: 'false'
                          description: The value that stops it.
                          maxLength: 63
                          type: string
                        addIfAbsent:
                          default: false
                          description: Set the label even on a node that does not
                            have it.
                          type: boolean
                      required:
                      - nodeLabel
                      type: object
                    maxItems: 32
                    type: array
                  stopPods:
                    default:
                    - name: nvidia-device-plugin-ds
                    - app.kubernetes.io/name: nvidia-device-plugin
                    description: Label sets of DaemonSet pods that no node label stops.
                      They are evicted for a reset, and gpumend's taint keeps them
                      away until it is over. Well-known device plugins and exporters
                      are added, unless the list is empty.
                    items:
                      additionalProperties:
                        type: string
                      type: object
                    maxItems: 32
                    type: array
                type: object
                default: {}
                description: What has to let go of a GPU before it can be reset.
              escalation:
                properties:
                  external:
                    properties:
                      apiVersion:
                        description: The template's group and version.
                        maxLength: 317
                        pattern: ^[a-z0-9.-]+/[a-z0-9]+$
                        type: string
                      kind:
                        description: The template's kind, which ends in Template.
                        maxLength: 63
                        pattern: ^[A-Za-z0-9]+Template$
                        type: string
                      namespace:
                        description: The template's namespace.
                        maxLength: 63
                        pattern: ^[a-z0-9-]+$
                        type: string
                      name:
                        description: The template's name.
                        maxLength: 253
                        pattern: ^[a-z0-9.-]+$
                        type: string
                    required:
                    - apiVersion
                    - kind
                    - namespace
                    - name
                    type: object
                    description: A medik8s-style remediation template. Naming one
                      adds the External step after RebootNode.
                  replaceNode:
                    default: false
                    description: Adds the ReplaceNode step, which deletes the Node
                      for an autoscaler to replace.
                    type: boolean
                  lastNode:
                    default: Approve
                    description: Whether taking down the last schedulable node, or
                      the only control-plane node, needs approval.
                    enum:
                    - Approve
                    - Allow
                    type: string
                type: object
                default: {}
                description: Steps beyond the reboot.
              checks:
                properties:
                  job:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The spec of a Job that must succeed on the node before
                      it returns. It runs in the operator's namespace.
                type: object
                default: {}
                description: The site's own checks.
              jobs:
                properties:
                  askNccl:
                    default: BeforeRestart
                    description: When NCCL's status port is asked for a hung job's
                      suspects, never in Observe. Asking can crash a job.
                    enum:
                    - Never
                    - BeforeRestart
                    - WhenHung
                    type: string
                  stacks:
                    default: Always
                    description: Whether a stalled job's Python stacks are copied
                      into its incident. With Never, they stay on its nodes.
                    enum:
                    - Always
                    - Never
                    type: string
                type: object
                default: {}
                description: What is gathered of a job that hangs.
              loadTest:
                properties:
                  duration:
                    default: 60s
                    description: How long a test runs, from 5s to 1h.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                  afterRepair:
                    default: false
                    description: Test the GPUs after each reset, reboot or external
                      repair, if no pod is using a GPU of the node.
                    type: boolean
                  every:
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                    description: Test each node this often, when it is idle. Unset,
                      there is no periodic test.
                type: object
                default: {}
                description: When GPUs are tested under load.
              networkTest:
                properties:
                  job:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The spec of a Job that is run on both nodes of a
                      pair, in the operator's namespace.
                  timeout:
                    default: 5m
                    description: A pair fails if its pods have not ended this long
                      after both started. They get `timers.verify` to start.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                type: object
                default: {}
                description: What a GpuMaintenance with the step NetworkTest runs.
              newNodes:
                properties:
                  taint:
                    description: The key of the start-up taint that new nodes register
                      with. gpumend removes it, and never adds it.
                    maxLength: 317
                    minLength: 1
                    type: string
                  duration:
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                    description: How long their load test runs, from 5s to 1h. Unset,
                      it is `loadTest.duration`.
                  readyWithin:
                    default: 30m
                    description: A new node that cannot be tested for this long asks
                      for a person. It keeps its taint.
                    maxLength: 72
                    pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                    type: string
                required:
                - taint
                type: object
                description: Tests each node that registers with a start-up taint,
                  and removes the taint when it has passed.
            type: object
            x-kubernetes-validations:
            - message: rules[].steps names External, so escalation.external must name
                a template
              rule: '!has(self.rules) || has(self.escalation.external) || !self.rules.exists(r,
                has(r.steps) && ''External'' in r.steps)'
            default: {}
            description: The policy.
          status:
            properties:
              observedGeneration:
                description: The generation that this status describes.
                type: integer
              nodes:
                description: GPU nodes that this policy covers.
                type: integer
              cordoned:
                description: Nodes that count against maxCordoned, with the shares
                  of lone GPUs added up and rounded up.
                type: integer
              maxCordoned:
                description: That budget, in nodes.
                type: integer
              repairing:
                description: Nodes being drained or repaired.
                type: integer
              maxRepairing:
                description: That budget, in nodes.
                type: integer
              quarantined:
                description: Nodes in quarantine, counted in the same way.
                type: integer
              queued:
                description: Nodes that wait for budget.
                type: integer
              actingSince:
                format: date-time
                type: string
                description: When the policy left Observe. An earlier fault counts
                  only if the GPU fails its check now.
              operatorNamespace:
                type: string
                description: Where the operator runs.
              blocked:
                items:
                  properties:
                    node:
                      description: The node's name.
                      type: string
                    message:
                      description: What the operator could not do, and the API server's
                        answer.
                      type: string
                  required:
                  - node
                  - message
                  type: object
                type: array
                description: Up to 20 nodes for which a call to the API server keeps
                  failing.
              missingPermissions:
                items:
                  type: string
                type: array
                description: 'What this policy needs and the operator may not do:
                  cordon, evict, or one of the chart''s permissions.'
              sharedIncidents:
                items:
                  properties:
                    id:
                      description: The component and the kind of fault, such as NIC/LinkError.
                        It is the same in every policy and record.
                      type: string
                    domain:
                      type: string
                      description: The rack or the switch that its nodes share, such
                        as `switch leaf-3`. Absent if no label names one.
                    since:
                      description: When the first of these faults began.
                      format: date-time
                      type: string
                    nodes:
                      description: Nodes that have the fault, under any policy.
                      type: integer
                    members:
                      description: The first 50 of them.
                      items:
                        type: string
                      type: array
                    message:
                      description: The same for a person.
                      type: string
                    handled:
                      type: boolean
                      description: 'It needs nobody: one or two NVLinks failed and
                        their GPUs are repaired, or the GPUs only need a check.'
                  required:
                  - id
                  - since
                  - nodes
                  type: object
                type: array
                description: Faults that several nodes of one domain got together.
                  Nobody is drained or rebooted for a shared cause.
              shortfalls:
                items:
                  properties:
                    resource:
                      description: 'The field of `expect`: gpus or rdmaPorts.'
                      type: string
                    expected:
                      description: Its value.
                      type: integer
                    nodes:
                      description: Nodes that have fewer.
                      type: integer
                    members:
                      description: The first 50 of them.
                      items:
                        type: string
                      type: array
                    message:
                      description: The same for a person.
                      type: string
                  required:
                  - resource
                  - expected
                  - nodes
                  type: object
                type: array
                description: Fields of `expect` that so many nodes miss that none
                  is cordoned for it.
              conditions:
                description: Ready is False while the policy is invalid, suspended,
                  paused or stopped by failed repairs. Testing is there, and False,
                  while failed load tests have stopped further ones. RulesApply is
                  there, and False, while a rule's steps are ignored or one rule hides
                  another. It stops nothing.
                items:
                  properties:
                    type:
                      description: What the condition is about.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one CamelCase word.
                      type: string
                    message:
                      description: Why, for a person.
                      type: string
                    lastTransitionTime:
                      format: date-time
                      type: string
                      description: When `status` last changed.
                    observedGeneration:
                      type: integer
                      description: The generation that it was worked out from.
                  required:
                  - type
                  - status
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
            description: The nodes that it covers and the budget in use.
            default:
              observedGeneration: -1
