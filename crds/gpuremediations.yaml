# Generated from operator/gpumend/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuremediations.gpumend.dev
  labels:
    app.kubernetes.io/name: gpumend
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: gpumend.dev
  scope: Cluster
  names:
    kind: GpuRemediation
    listKind: GpuRemediationList
    plural: gpuremediations
    singular: gpuremediation
    shortNames:
    - gpur
    categories:
    - gpumend
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Node
      type: string
      jsonPath: .spec.nodeName
    - name: Fault
      type: string
      jsonPath: .status.summary
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Step
      type: string
      jsonPath: .status.rung
    - name: Why
      type: string
      jsonPath: .status.conditions[?(@.type=="Succeeded")].reason
    - name: Needs-Person
      type: string
      jsonPath: .status.conditions[?(@.type=="NeedsPerson")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Succeeded")].message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: One repair of one node, and afterwards its record. Create one
          to ask for a repair.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              nodeName:
                description: The node to repair.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: nodeName cannot be changed
                  rule: self == oldSelf
              trigger:
                default: Request
                description: 'Request: a person asks for this repair. The operator
                  makes the others, for a fault or planned work.'
                enum:
                - Request
                - Fault
                - Planned
                type: string
                x-kubernetes-validations:
                - message: trigger cannot be changed
                  rule: self == oldSelf
              step:
                default: ResetGPU
                description: For a request, the step to start at.
                enum:
                - RestartWorkload
                - ResetGPU
                - RebootNode
                - External
                - ReplaceNode
                - Quarantine
                type: string
              gpus:
                default: []
                description: For a request, PCI addresses such as 0000:07:00. Empty
                  means every GPU.
                items:
                  pattern: ^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}$
                  type: string
                type: array
              reason:
                default: ''
                description: For a request, why.
                type: string
              planned:
                properties:
                  cause:
                    description: A GpuMaintenance, the policy's `newNodes`, or its
                      `loadTest.every`.
                    enum:
                    - Maintenance
                    - NewNode
                    - Schedule
                    type: string
                  step:
                    enum:
                    - RebootNode
                    - ResetGPU
                    - Test
                    - NetworkTest
                    - Hold
                    type: string
                    description: What is done to the node.
                  gpu:
                    type: string
                    description: The one card that a Hold is for.
                  batch:
                    type: string
                    description: 'Under a deadline: the key of the job for whose sake
                      nodes are taken together, or else the node''s name.'
                  maintenance:
                    type: string
                    description: The GpuMaintenance's name.
                  maintenanceUID:
                    type: string
                    description: Its UID. When it is gone, the work is called off.
                required:
                - cause
                - step
                type: object
                description: This is planned work, and no repair. Only the operator
                  sets it.
              approval:
                properties:
                  upTo:
                    enum:
                    - WaitForRecovery
                    - RestartWorkload
                    - ResetGPU
                    - RebootNode
                    - External
                    - ReplaceNode
                    - Quarantine
                    type: string
                    description: The strongest step that is approved. A stronger one
                      asks again.
                  by:
                    description: Who approves. The admission policy requires the caller's
                      own user name, and the verb `approve`.
                    minLength: 1
                    type: string
                  gpus:
                    items:
                      type: string
                    type: array
                    description: The GPUs that the approver was shown. A restart or
                      reset that grows to others asks again. Empty means all.
                required:
                - upTo
                - by
                type: object
                description: Lets a repair that waits for approval go on.
              release:
                properties:
                  id:
                    description: Any new value asks again.
                    minLength: 1
                    type: string
                  by:
                    default: ''
                    description: Who asks.
                    type: string
                  replaced:
                    default: false
                    description: 'A card was replaced or removed: start a new baseline,
                      and forget earlier repairs in the repeat limits.'
                    type: boolean
                  force:
                    default: false
                    description: Skip the checks. An order that is running is still
                      waited for.
                    type: boolean
                required:
                - id
                type: object
                description: Asks to check the node and give it back, from a quarantine
                  or in place of further steps.
            required:
            - nodeName
            type: object
            x-kubernetes-validations:
            - message: the trigger Planned needs planned
              rule: self.trigger != 'Planned' || has(self.planned)
            description: What is asked.
          status:
            properties:
              observedGeneration:
                description: The generation that this status describes.
                type: integer
              phase:
                enum:
                - Pending
                - Waiting
                - Draining
                - Repairing
                - Verifying
                - Succeeded
                - Quarantined
                - Cancelled
                - Observed
                type: string
                description: For people. Programs should use the conditions.
              summary:
                description: The worst fault, in a few words.
                type: string
              reason:
                type: string
                description: Why it ended, in one CamelCase word.
              message:
                type: string
                description: Why it ended, for a person.
              waiting:
                properties:
                  reason:
                    description: What the repair waits for, in one CamelCase word.
                    type: string
                  message:
                    description: The same for a person, with names.
                    type: string
                  since:
                    format: date-time
                    type: string
                    description: When this wait began.
                  until:
                    format: date-time
                    type: string
                    description: When it ends or is looked at again, if that is known.
                  needsPerson:
                    description: It will not end, or has not ended in time, without
                      someone's help.
                    type: boolean
                  summary:
                    type: string
                    description: The message without the command that it ends in,
                      if it ends in one.
                  workloads:
                    items:
                      properties:
                        namespace:
                          description: The workload's namespace.
                          type: string
                        kind:
                          description: Its kind, or Pod for a pod with no owner.
                          type: string
                        name:
                          description: Its name.
                          type: string
                      required:
                      - namespace
                      - kind
                      - name
                      type: object
                    type: array
                    description: The stuck workloads that the wait is about.
                required:
                - reason
                type: object
                description: What it waits for.
              policy:
                type: string
                description: The policy that applies.
              mode:
                enum:
                - Observe
                - Approve
                - Enforce
                type: string
                description: The mode that applies.
              faults:
                description: The faults that this repair answers.
                items:
                  properties:
                    id:
                      description: '`<pci or "node">/<kind>[/<code>]`. Another probe
                        prefixes its ids with its name.'
                      maxLength: 253
                      minLength: 1
                      type: string
                    firstSeen:
                      description: When this episode began.
                      format: date-time
                      type: string
                    kind:
                      description: GspTimeout, Hung, StuckUtilization, StalledUtilization,
                        Lost, InitFailed, ResetRequired, MemoryError, LinkError, Slowdown,
                        ApplicationError or Other. Any other kind is reported and
                        never acted on.
                      type: string
                    severity:
                      enum:
                      - Info
                      - Degraded
                      - Critical
                      type: string
                      description: 'Critical: unusable, act now. Degraded: works,
                        so cordon and let jobs finish. Info: report only.'
                    remedy:
                      enum:
                      - None
                      - WaitForRecovery
                      - RestartWorkload
                      - ResetGPU
                      - RebootNode
                      - Quarantine
                      type: string
                      description: The weakest step that may cure it. On an Info fault
                        it is advice.
                    pci:
                      type: string
                      description: The GPU's PCI address, such as 0000:07:00. Without
                        one, the fault covers every GPU.
                    component:
                      type: string
                      description: GPU, NIC, NVSwitch or Host. Without one it is GPU.
                        A fault of another component marks no GPU faulty.
                    device:
                      type: string
                      description: Which one of that component, such as mlx5_0, or
                        mlx5_0:2 for its second port. A GPU is named by `pci`.
                    xid:
                      type: integer
                      description: The driver's Xid code.
                    sxid:
                      type: integer
                      description: The NVSwitch SXid code.
                    code:
                      type: string
                      description: Tells apart faults of one kind that have no Xid
                        or SXid, such as port-down or power-brake.
                    check:
                      type: string
                      description: The agent's check that raised it. The same check
                        confirms its cure.
                    preexisting:
                      type: boolean
                      description: It was there when its check first ran on a node
                        in service, so it is only reported until a person accepts
                        it.
                    mayBeShared:
                      type: boolean
                      description: Its cause may lie outside the node, as in a switch
                        or a rack's power. Evictions wait two minutes for others.
                    then:
                      enum:
                      - None
                      - WaitForRecovery
                      - RestartWorkload
                      - ResetGPU
                      - RebootNode
                      - Quarantine
                      type: string
                      description: 'With WaitForRecovery: the remedy to go on to when
                        recovery takes too long. Without one, a person is asked.'
                    needsLoad:
                      type: boolean
                      description: It cannot be seen on an idle GPU, so it stays until
                        the GPU runs well under heavy load or a person vouches.
                    usualSpeed:
                      type: number
                      description: 'For a failed network test: what good pairs measured.
                        A later test holds the node against it.'
                    count:
                      description: How often it was seen in this episode.
                      type: integer
                    bootID:
                      type: string
                      description: The boot in which it was seen; by default, that
                        of its writing. A fault of another boot starts nothing.
                    lastSeen:
                      format: date-time
                      type: string
                      description: When it was last logged.
                    message:
                      description: What happened.
                      maxLength: 4096
                      type: string
                    process:
                      type: string
                      description: The process named in the first kernel line. A tenant
                        chooses this name, and it is often a victim.
                    source:
                      type: string
                      description: KernelLog or Probe for the agent's own faults,
                        Drill for a rehearsal. Other probes use their own name.
                    stale:
                      type: boolean
                      description: The line was over an hour old when first read,
                        so it counts only if the GPU fails its check now.
                    evidence:
                      items:
                        type: string
                      type: array
                      description: The first kernel lines or readings behind it.
                  required:
                  - id
                  - firstSeen
                  - kind
                  - severity
                  - remedy
                  type: object
                type: array
              plan:
                description: The steps that are left, the next one first.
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
                type: array
              rung:
                enum:
                - WaitForRecovery
                - RestartWorkload
                - ResetGPU
                - RebootNode
                - External
                - ReplaceNode
                - Quarantine
                type: string
                description: The current step.
              scope:
                properties:
                  wholeNode:
                    description: The step takes the node down, so every pod but DaemonSet
                      and mirror pods must leave.
                    type: boolean
                  gpus:
                    description: The GPUs whose pods must leave. Empty means all.
                    items:
                      type: string
                    type: array
                type: object
                description: What the current step covers.
              steps:
                description: What was tried or skipped, in order.
                items:
                  properties:
                    rung:
                      enum:
                      - WaitForRecovery
                      - RestartWorkload
                      - ResetGPU
                      - RebootNode
                      - External
                      - ReplaceNode
                      - Quarantine
                      type: string
                      description: What was tried.
                    outcome:
                      enum:
                      - Running
                      - Succeeded
                      - Failed
                      - Skipped
                      - NotRun
                      - Interrupted
                      type: string
                      description: Succeeded means that the checks passed too. NotRun
                        and Interrupted steps are tried again.
                    message:
                      description: What happened.
                      type: string
                    gpus:
                      description: The GPUs that it covered.
                      items:
                        type: string
                      type: array
                    startedAt:
                      description: When the node was drained and the step began.
                      format: date-time
                      type: string
                    finishedAt:
                      format: date-time
                      type: string
                      description: When the outcome was known.
                    deadline:
                      format: date-time
                      type: string
                      description: When an unanswered step fails.
                    orderID:
                      type: string
                      description: The order that carries it out.
                    bootID:
                      type: string
                      description: The boot in which it was ordered.
                    targetUID:
                      type: string
                      description: UID of the object that the step acts through. An
                        order is never written again to a re-created one.
                    approvedBy:
                      type: string
                      description: Who approved it.
                    evidence:
                      properties:
                        kernelLines:
                          description: The last lines from the driver.
                          items:
                            type: string
                          type: array
                        nvml:
                          description: The last reading of each GPU.
                          items:
                            type: string
                          type: array
                        processes:
                          description: Processes that had a GPU open, with the kernel
                            stacks of those that were blocked.
                          items:
                            type: string
                          type: array
                      type: object
                      description: What the agent saved before it acted.
                  required:
                  - rung
                  - startedAt
                  type: object
                type: array
              evictedPods:
                description: Pods that had to leave.
                items:
                  properties:
                    namespace:
                      description: The pod's namespace.
                      type: string
                    name:
                      description: The pod's name.
                      type: string
                    uid:
                      description: The pod's UID.
                      type: string
                    owner:
                      type: string
                      description: Its workload, as Kind/name.
                    gpus:
                      description: GPUs that it asked for.
                      type: integer
                    state:
                      description: WouldEvict is what Observe records.
                      enum:
                      - Evicting
                      - Evicted
                      - CannotDie
                      - WouldEvict
                      type: string
                    mayReturn:
                      type: boolean
                      description: It tolerates the cordon, so its controller may
                        put it back.
                  required:
                  - namespace
                  - name
                  type: object
                type: array
              notices:
                properties:
                  action:
                    description: What the pods have to leave for.
                    type: string
                  pods:
                    description: The pods that are in its way, and were not evicted
                      at once.
                    items:
                      properties:
                        namespace:
                          description: The pod's namespace.
                          type: string
                        name:
                          description: The pod's name.
                          type: string
                        uid:
                          description: The pod's UID.
                          type: string
                        since:
                          description: When it was first told. `drain.noticePeriod`
                            counts from then.
                          format: date-time
                          type: string
                        reason:
                          description: Due, Deadline, AfterOthers or NoDeadline, as
                            in its condition gpumend.dev/EvictionPlanned.
                          type: string
                        evictAt:
                          format: date-time
                          type: string
                          description: When its time is up, if that is known.
                      required:
                      - namespace
                      - name
                      - uid
                      - since
                      - reason
                      type: object
                    type: array
                  deliveredFor:
                    type: string
                    description: A digest of what the notices rest on, once each pod
                      shows its own. While that stays, no pod is read for them.
                type: object
                description: Pods that are told that they have to leave. It stays
                  until the last notice has been withdrawn.
              versions:
                properties:
                  before:
                    properties:
                      kernel:
                        type: string
                        description: As the kubelet reports it. Absent if unknown.
                      driver:
                        type: string
                        description: NVIDIA's driver, as the agent reports it. Absent
                          if unknown.
                    type: object
                    description: When the step or the hold began.
                  after:
                    properties:
                      kernel:
                        type: string
                        description: As the kubelet reports it. Absent if unknown.
                      driver:
                        type: string
                        description: NVIDIA's driver, as the agent reports it. Absent
                          if unknown.
                    type: object
                    description: When the checks ended.
                required:
                - before
                type: object
                description: 'For a planned reboot or a Hold of the node: its kernel
                  and driver before and after.'
              drain:
                properties:
                  startedAt:
                    description: When this attempt began.
                    format: date-time
                    type: string
                  refusedSince:
                    format: date-time
                    type: string
                    description: Since when a pod that is still in the way has blocked
                      the drain.
                  refusedPods:
                    additionalProperties:
                      format: date-time
                      type: string
                    type: object
                    description: Since when its disruption budget has refused each
                      pod's eviction, by the pod's UID.
                  emptySince:
                    format: date-time
                    type: string
                    description: Since when no pod has been in the way.
                  retryAt:
                    format: date-time
                    type: string
                    description: When a drain that gave up its slot is tried again.
                  podsLeavingUntil:
                    format: date-time
                    type: string
                    description: Until when the evicted pods may take to leave. So
                      long the drain counts against `budget.maxRepairing`.
                  monitorsPausedAt:
                    format: date-time
                    type: string
                    description: When monitors were told to stop.
                  keepTaint:
                    type: boolean
                    description: The taint is what keeps a DaemonSet off the GPU,
                      so it stays on during the reset.
                required:
                - startedAt
                type: object
                description: The drain for the current step.
              checks:
                properties:
                  startedAt:
                    description: When the checks began.
                    format: date-time
                    type: string
                  orderID:
                    type: string
                    description: The Verify order.
                  releaseID:
                    type: string
                    description: The release request that they are for.
                  orderedAt:
                    format: date-time
                    type: string
                    description: When the Verify order was last renewed.
                  passedAt:
                    format: date-time
                    type: string
                    description: When the checks were seen to pass, and the settling
                      time began.
                  deadline:
                    format: date-time
                    type: string
                    description: When the checks end, if that is later than `timers.verify`
                      after their start.
                  loadSeconds:
                    type: number
                    description: They include a load test of this length.
                  loadSkipped:
                    type: string
                    description: Why they do not include the load test that the policy
                      asks for.
                  jobRan:
                    type: boolean
                    description: A container of the policy's check Job was seen to
                      run.
                required:
                - startedAt
                type: object
                description: The checks under way.
              recovery:
                properties:
                  startedAt:
                    description: When the repair began to wait for recovery.
                    format: date-time
                    type: string
                  clearSince:
                    format: date-time
                    type: string
                    description: Since when the faults have stayed away.
                  relapses:
                    description: How often they have come back during the wait.
                    type: integer
                  checksFailed:
                    type: string
                    description: Why the last checks did not confirm the recovery.
                  loadTestedAt:
                    format: date-time
                    type: string
                    description: When a load test was last begun to see whether a
                      slowdown has gone.
                  cured:
                    items:
                      properties:
                        id:
                          description: The fault's id.
                          type: string
                        firstSeen:
                          description: Tells this episode from a later one with the
                            same id.
                          format: date-time
                          type: string
                      required:
                      - id
                      - firstSeen
                      type: object
                    type: array
                    description: The faults that a step of this repair has cured.
                      Present once a step has passed its checks.
                required:
                - startedAt
                type: object
                description: The wait for faults to go by themselves.
              waitForRecovery:
                properties:
                  rung:
                    description: It is the current step.
                    type: boolean
                  plan:
                    description: It comes before the rungs in `plan`.
                    type: boolean
                  faults:
                    description: The ids of the faults whose remedy it is. They are
                      stored with the remedy None.
                    items:
                      type: string
                    type: array
                type: object
                description: No longer written. In a record from 0.2.0, it says where
                  WaitForRecovery belongs.
              sharedIncidents:
                items:
                  type: string
                type: array
                description: The ids of the shared incidents that the node is or was
                  a member of. The policy's status describes them.
              checksFailed:
                type: string
                description: Why the last checks failed, until a step has been run.
              baseline:
                properties:
                  gpus:
                    description: The node's GPUs, with model, serial and VBIOS.
                    items:
                      properties:
                        pci:
                          description: PCI address without the function digit.
                          type: string
                        uuid:
                          type: string
                          description: The GPU's UUID.
                        model:
                          type: string
                          description: Product name.
                        architecture:
                          type: string
                          description: Such as Ampere or Hopper.
                        serial:
                          type: string
                          description: Board serial number.
                        minor:
                          type: integer
                          description: Its device minor in this boot, after which
                            NVIDIA's DRA driver names it.
                        vbios:
                          type: string
                          description: VBIOS version.
                        state:
                          enum:
                          - OK
                          - Faulty
                          - Missing
                          - Unknown
                          type: string
                          description: 'Missing: seen before and gone now, which lasts
                            across reboots. Unknown: the driver cannot be asked.'
                        pods:
                          items:
                            type: string
                          type: array
                          description: Pods that were given this GPU or run a process
                            on it, as namespace/name.
                        resettable:
                          type: boolean
                          description: Whether a reset can work here.
                        notResettableBecause:
                          type: string
                          description: Why it cannot.
                        resetsWith:
                          items:
                            type: string
                          type: array
                          description: Other GPUs that must be reset in the same command.
                        holders:
                          items:
                            type: string
                          type: array
                          description: Programs other than workloads that keep the
                            GPU open. A reset fails unless they are stopped.
                        openedBy:
                          items:
                            type: string
                          type: array
                          description: Other pods that have it open, such as monitors
                            and privileged jobs on other GPUs, as namespace/name.
                        migEnabled:
                          type: boolean
                          description: MIG is on. A reset loses the MIG layout.
                        nvlinks:
                          type: integer
                          description: NVLinks that are up. Absent where that cannot
                            be known, as while any GPU of the node has MIG on.
                        nvlinksExpected:
                          type: integer
                          description: The most NVLinks that were ever up.
                        fabricReady:
                          type: boolean
                          description: Whether the GPU has joined its NVLink fabric.
                            Absent where there is none.
                        fabricExpected:
                          type: boolean
                          description: The GPU has joined a fabric before.
                        pcieLanesExpected:
                          type: integer
                          description: The widest that its PCIe link has been.
                        loadTest:
                          properties:
                            outcome:
                              description: Passed, WrongResult, Slow, Failed or Inconclusive.
                              type: string
                            time:
                              description: When the test ended.
                              format: date-time
                              type: string
                            message:
                              description: What it found. A wrong result names the
                                SM or the address.
                              type: string
                            seconds:
                              type: number
                              description: How long it ran.
                            speeds:
                              properties:
                                tensorTflops:
                                  type: number
                                  description: Matrix products in BF16, or in FP16
                                    on a card without it, in TFLOP/s.
                                memoryGbps:
                                  type: number
                                  description: Copies on the card, reads and writes
                                    together, in GB/s.
                                toGpuGbps:
                                  type: number
                                  description: Copies from the host, in GB/s.
                                fromGpuGbps:
                                  type: number
                                  description: Copies to the host, in GB/s.
                              type: object
                              description: What it measured.
                            formats:
                              items:
                                type: string
                              type: array
                              description: The number formats that it ran.
                            skipped:
                              items:
                                type: string
                              type: array
                              description: What it left out, each with the reason.
                            passedAt:
                              format: date-time
                              type: string
                              description: When this card last passed.
                            bestSpeeds:
                              properties:
                                tensorTflops:
                                  type: number
                                  description: Matrix products in BF16, or in FP16
                                    on a card without it, in TFLOP/s.
                                memoryGbps:
                                  type: number
                                  description: Copies on the card, reads and writes
                                    together, in GB/s.
                                toGpuGbps:
                                  type: number
                                  description: Copies from the host, in GB/s.
                                fromGpuGbps:
                                  type: number
                                  description: Copies to the host, in GB/s.
                              type: object
                              description: The best that this card has measured in
                                a test that it passed.
                            powerLimitWatts:
                              type: number
                              description: The power limit at which those speeds were
                                measured. When it changes, `bestSpeeds` starts anew.
                          required:
                          - outcome
                          - time
                          type: object
                          description: This card's last load test.
                      required:
                      - pci
                      type: object
                    type: array
                  devices:
                    additionalProperties:
                      type: integer
                    description: Extended resources that must be allocatable again.
                    type: object
                  allocatable:
                    additionalProperties:
                      type: integer
                    type: object
                    description: How many of them were allocatable when the repair
                      began.
                  driverVersion:
                    type: string
                    description: The driver at the time.
                type: object
                description: The last healthy state, which the checks compare with.
              external:
                properties:
                  apiVersion:
                    description: Group and version of the object that was made from
                      the template.
                    type: string
                  kind:
                    description: Its kind.
                    type: string
                  namespace:
                    description: Its namespace. It is named after the node.
                    type: string
                required:
                - apiVersion
                - kind
                - namespace
                type: object
                description: The external remediation, until it is deleted.
              devicePlugin:
                properties:
                  startedAt:
                    description: When the device plugin's pod was asked to leave.
                    format: date-time
                    type: string
                  pods:
                    description: The UIDs of the pods that were asked.
                    items:
                      type: string
                    type: array
                  readyAt:
                    format: date-time
                    type: string
                    description: 'For a node that rejected pods: when a new pod was
                      seen to be ready.'
                required:
                - startedAt
                type: object
                description: The restart of a device plugin that had withdrawn a GPU,
                  or under which pods were rejected.
              continues:
                type: string
                description: An earlier repair of this machine, which ended when its
                  Node was deleted or a Hold took it over.
              carriedOver:
                properties:
                  quarantine:
                    type: string
                    description: Why the node was in quarantine. Only a release ends
                      that.
                  failedLoadTest:
                    type: boolean
                    description: The node had failed a load test, so its checks include
                      one.
                type: object
                description: What that repair had against the machine, beside its
                  faults.
              healthUID:
                type: string
                description: The GpuHealth that listed the agent's faults. One that
                  is made anew may have forgotten them.
              retestAt:
                format: date-time
                type: string
                description: When a new node whose test came to no verdict is tested
                  again.
              clockSkewSeconds:
                type: integer
                description: How far the node's clock, which dates its faults, was
                  ahead of the cluster's.
              bootID:
                type: string
                description: The boot in which the faults were seen, or that was last
                  checked.
              startedAt:
                format: date-time
                type: string
                description: When the operator took it up.
              cordonedAt:
                format: date-time
                type: string
                description: When the node was cordoned, or the one card was tainted.
              isolation:
                properties:
                  pci:
                    description: The card's PCI address when it was taken out.
                    type: string
                  uuid:
                    type: string
                    description: Its UUID, by which it is found again under another
                      name.
                  needsNode:
                    type: string
                    description: Why the node is held too, until the repair ends or
                      the other GPUs have passed their checks.
                  cordonedFor:
                    type: string
                    description: Why the node is cordoned now. Absent while its other
                      GPUs take pods.
                  cordonedAt:
                    format: date-time
                    type: string
                    description: Since when.
                  cordonedSeconds:
                    description: How long its earlier cordons lasted.
                    type: number
                required:
                - pci
                type: object
                description: The one card that is tainted in place of a cordon.
              inMaintenanceSince:
                format: date-time
                type: string
                description: When a Hold had drained the node. From then on nothing
                  is done to it until the hold ends.
              admittedAt:
                format: date-time
                type: string
                description: When it first got a repair slot.
              failedAt:
                format: date-time
                type: string
                description: When it ran out of steps after trying a reset or more;
                  or when planned work failed.
              finishedAt:
                format: date-time
                type: string
                description: When it ended.
              aftermath:
                properties:
                  endedAt:
                    format: date-time
                    type: string
                    description: When the last of the faults went. Absent while one
                      lasts.
                  rebooted:
                    type: boolean
                    description: The node had rebooted by then.
                type: object
                description: What became of faults that were only observed.
              answered:
                type: boolean
                description: These episodes of these faults start nothing again.
              handledRelease:
                type: string
                description: The last spec.release.id that was dealt with.
              conditions:
                description: Succeeded is Unknown while it runs. NeedsPerson is True
                  when someone has to act.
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
            description: What has happened, and what it waits for.
            default:
              observedGeneration: -1
    selectableFields:
    - jsonPath: .spec.nodeName
    - jsonPath: .status.phase
