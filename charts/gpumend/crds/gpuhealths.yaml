# Generated from operator/gpumend/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuhealths.gpumend.dev
  labels:
    app.kubernetes.io/name: gpumend
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: gpumend.dev
  scope: Cluster
  names:
    kind: GpuHealth
    listKind: GpuHealthList
    plural: gpuhealths
    singular: gpuhealth
    shortNames:
    - gpuh
    categories:
    - gpumend
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Healthy
      type: string
      jsonPath: .status.conditions[?(@.type=="Healthy")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Healthy")].reason
    - name: GPUs
      type: integer
      jsonPath: .status.gpuCount
    - name: Driver
      type: string
      jsonPath: .status.driver.version
    - name: Simulated
      type: boolean
      jsonPath: .status.agent.simulated
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Order
      type: string
      jsonPath: .spec.order.action
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Healthy")].message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: The GPUs of one node, as its agent sees them. Named after the
          Node, and owned by it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              order:
                properties:
                  id:
                    description: Unique. An order runs at most once.
                    type: string
                  action:
                    enum:
                    - ResetGPU
                    - RebootNode
                    - Verify
                    type: string
                    description: What to do.
                  gpus:
                    description: PCI addresses. Empty means every GPU.
                    items:
                      type: string
                    type: array
                  bootID:
                    description: The order is void in any other boot.
                    type: string
                  expires:
                    format: date-time
                    type: string
                    description: The agent does not begin the order after this time.
                  reason:
                    description: For the host's log.
                    type: string
                  sparedPods:
                    items:
                      type: string
                    type: array
                    description: UIDs of DaemonSet and mirror pods, whose GPU processes
                      do not hold up a reboot.
                  newBaseline:
                    type: boolean
                    description: 'Verify only: a card was replaced or removed, so
                      take the GPUs that are there now as complete.'
                  checks:
                    items:
                      type: string
                    type: array
                    description: 'Verify only: the `check` of each fault under repair.
                      These must run, and find nothing, for the order to pass.'
                  vouched:
                    type: boolean
                    description: 'Verify only: a person vouches for the node. A slowdown
                      is dropped, and today''s ports become the baseline.'
                  load:
                    properties:
                      seconds:
                        description: How long the test runs. One that is repeated
                          takes twice as long.
                        type: number
                      usualSpeeds:
                        additionalProperties:
                          properties:
                            tensorTflops:
                              type: number
                              description: Matrix products in BF16, or in FP16 on
                                a card without it, in TFLOP/s.
                            memoryGbps:
                              type: number
                              description: Copies on the card, reads and writes together,
                                in GB/s.
                            toGpuGbps:
                              type: number
                              description: Copies from the host, in GB/s.
                            fromGpuGbps:
                              type: number
                              description: Copies to the host, in GB/s.
                          type: object
                        type: object
                        description: The median speeds of the fleet's nodes, by GPU
                          model.
                    required:
                    - seconds
                    type: object
                    description: 'Verify only: also run the load test. It is Inconclusive
                      while any GPU of the node has a workload.'
                required:
                - id
                - action
                - bootID
                type: object
                description: What the agent is to do. Only the operator writes it.
              fence:
                properties:
                  id:
                    description: A fresh value each time, so that an order prepared
                      earlier can no longer be written.
                    type: string
                  faults:
                    description: Faults that the last repair answered. The agent forgets
                      its own.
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
                required:
                - id
                type: object
                description: Changed whenever an order is withdrawn or the node is
                  released.
              letGo:
                type: string
                description: While set, the agent keeps no handle on the driver. The
                  value says who needs that, such as a Hold.
              networkWork:
                type: string
                description: While set, and for ten minutes after, no RDMA port becomes
                  a fault. The value says who works on their driver.
              topology:
                additionalProperties:
                  type: string
                type: object
                description: The labels that last named the node's rack and switch.
                  They still count while the Node lacks them.
              queries:
                additionalProperties:
                  properties:
                    id:
                      description: A new value asks again. An empty one asks nothing,
                        and only tells the agent what the other fields say.
                      type: string
                    pods:
                      description: The job's pods on this node.
                      items:
                        properties:
                          namespace:
                            description: The pod's namespace.
                            type: string
                          name:
                            description: The pod's name.
                            type: string
                          uid:
                            description: The pod's UID, by which its processes are
                              found.
                            type: string
                          stacksOf:
                            items:
                              type: integer
                            maxItems: 16
                            type: array
                            description: The ranks whose Python stacks are wanted,
                              by their pids inside the pod.
                        required:
                        - namespace
                        - name
                        - uid
                        type: object
                      maxItems: 64
                      type: array
                    askedAt:
                      format: date-time
                      type: string
                      description: When the operator asked. With `final`, it lets
                        another replica carry on without asking again.
                    final:
                      type: boolean
                      description: This is the operator's last look before a restart.
                    askNccl:
                      type: boolean
                      description: Also ask NCCL's status port, once, in the first
                        of these pods that has one.
                    jobWorks:
                      type: boolean
                      description: A rank of the job works, so it is no fault that
                        these pods' GPUs wait for it.
                    serverHangs:
                      type: boolean
                      description: These pods are parts of a server that hangs, so
                        a GPU that is busy and computes nothing is stuck.
                    stuckAfter:
                      maxLength: 72
                      pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                      type: string
                      description: The longest that the agent may put off reporting
                        these pods because they have paused before.
                  required:
                  - id
                  type: object
                type: object
                description: Questions about the pods of jobs that look hung, by the
                  job's key. They change nothing on the node.
            type: object
            description: Written by the operator.
          status:
            properties:
              bootID:
                description: The boot that the agent sees.
                type: string
              gpus:
                description: Every GPU that the node has or had.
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
                      description: Its device minor in this boot, after which NVIDIA's
                        DRA driver names it.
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
                      description: Programs other than workloads that keep the GPU
                        open. A reset fails unless they are stopped.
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
                      description: NVLinks that are up. Absent where that cannot be
                        known, as while any GPU of the node has MIG on.
                    nvlinksExpected:
                      type: integer
                      description: The most NVLinks that were ever up.
                    fabricReady:
                      type: boolean
                      description: Whether the GPU has joined its NVLink fabric. Absent
                        where there is none.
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
                          description: What it found. A wrong result names the SM
                            or the address.
                          type: string
                        seconds:
                          type: number
                          description: How long it ran.
                        speeds:
                          properties:
                            tensorTflops:
                              type: number
                              description: Matrix products in BF16, or in FP16 on
                                a card without it, in TFLOP/s.
                            memoryGbps:
                              type: number
                              description: Copies on the card, reads and writes together,
                                in GB/s.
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
                              description: Matrix products in BF16, or in FP16 on
                                a card without it, in TFLOP/s.
                            memoryGbps:
                              type: number
                              description: Copies on the card, reads and writes together,
                                in GB/s.
                            toGpuGbps:
                              type: number
                              description: Copies from the host, in GB/s.
                            fromGpuGbps:
                              type: number
                              description: Copies to the host, in GB/s.
                          type: object
                          description: The best that this card has measured in a test
                            that it passed.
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
                x-kubernetes-list-map-keys:
                - pci
                x-kubernetes-list-type: map
              faults:
                description: Current faults. Another probe may add its own by server-side
                  apply.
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
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - id
                x-kubernetes-list-type: map
                default: []
              faultBoots:
                items:
                  properties:
                    id:
                      description: The fault's id.
                      type: string
                    firstSeen:
                      description: Tells this episode from a later one with the same
                        id.
                      format: date-time
                      type: string
                    bootID:
                      description: The boot that this episode belongs to.
                      type: string
                  required:
                  - id
                  - firstSeen
                  - bootID
                  type: object
                maxItems: 256
                type: array
                description: The boot of each fault that another probe wrote without
                  a bootID. Only the agent writes it.
              order:
                properties:
                  id:
                    description: The order that this answers.
                    type: string
                  state:
                    enum:
                    - Started
                    - Succeeded
                    - Failed
                    - Inconclusive
                    type: string
                    description: Started is written before the agent acts.
                  action:
                    enum:
                    - ResetGPU
                    - RebootNode
                    - Verify
                    type: string
                    description: The order's action.
                  bootID:
                    type: string
                    description: The boot in which the order was taken up.
                  reason:
                    type: string
                    description: 'If Inconclusive: WorkloadPresent, Interrupted, NotBegun,
                      DriverUnavailable, Canary, CheckUnavailable, LoadTest or LoadTestUnsupported.'
                  message:
                    description: What happened.
                    type: string
                  time:
                    format: date-time
                    type: string
                    description: When this state was reached.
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
                    description: Saved before a reset or reboot destroys it.
                required:
                - id
                - state
                type: object
                description: The answer to the latest order.
              driver:
                properties:
                  state:
                    description: 'Unless Ready, health is Unknown: that raises no
                      fault and cures none.'
                    enum:
                    - Ready
                    - Unavailable
                    - LetGo
                    type: string
                  message:
                    type: string
                    description: Why it is not Ready.
                  version:
                    type: string
                    description: Driver version.
                  root:
                    type: string
                    description: Where on the host the driver was found.
                type: object
                description: The NVIDIA driver.
              agent:
                properties:
                  version:
                    description: The agent's release.
                    type: string
                  actions:
                    description: What this agent was allowed to do when it was installed.
                    items:
                      enum:
                      - ResetGPU
                      - RebootNode
                      - Verify
                      type: string
                    type: array
                  features:
                    items:
                      type: string
                    type: array
                    description: What this agent can do. The operator asks for one
                      only where it is listed.
                  simulated:
                    description: The GPUs are not real.
                    type: boolean
                type: object
                description: The agent that wrote this.
              logPosition:
                type: integer
                description: Sequence number of the last kernel record that `faults`
                  accounts for.
              activity:
                additionalProperties:
                  properties:
                    id:
                      description: The query that this answers.
                      type: string
                    pods:
                      description: One entry for each pod that was asked about.
                      items:
                        properties:
                          uid:
                            description: The pod's UID.
                            type: string
                          gpus:
                            description: What each of its GPUs is doing. Empty if
                              the agent does not know which they are.
                            items:
                              properties:
                                pci:
                                  description: The GPU's PCI address.
                                  type: string
                                use:
                                  description: Working, Stuck (busy without progress),
                                    Idle, or Unknown where the agent cannot tell.
                                  type: string
                                workedSecondsAgo:
                                  type: integer
                                  description: How long ago it last made progress.
                                    Absent if it has not in all the time that the
                                    agent has watched it.
                                watchedSeconds:
                                  description: For how long the agent has watched
                                    it without a break.
                                  type: integer
                              required:
                              - pci
                              - use
                              type: object
                            maxItems: 64
                            type: array
                          processes:
                            items:
                              properties:
                                pid:
                                  description: The process's id inside its pod.
                                  type: integer
                                name:
                                  description: Its name, which the tenant chooses.
                                  maxLength: 256
                                  type: string
                                gpus:
                                  description: The GPUs that it has a context on.
                                  items:
                                    type: string
                                  type: array
                                rank:
                                  type: integer
                                  description: Its RANK environment variable.
                                state:
                                  description: Its state in /proc, such as `S (sleeping)`
                                    or `T (stopped)`.
                                  maxLength: 256
                                  type: string
                                waitChannel:
                                  maxLength: 256
                                  type: string
                                  description: The kernel function in which it sleeps.
                                kernelStack:
                                  items:
                                    maxLength: 256
                                    type: string
                                  maxItems: 8
                                  type: array
                                  description: The top of its kernel stack.
                              required:
                              - pid
                              type: object
                            maxItems: 16
                            type: array
                            description: Its processes that have a GPU open. Empty
                              if there is none, and absent if the agent cannot tell.
                          watched:
                            type: boolean
                            description: The agent sees its ranks, so `status.stalls`
                              lists it for as long as it is asked about and makes
                              no progress.
                          stacks:
                            items:
                              properties:
                                pid:
                                  description: The rank's process id inside its pod.
                                  type: integer
                                stack:
                                  properties:
                                    place:
                                      description: The innermost line of the owner's
                                        own code, as FILE:LINE.
                                      maxLength: 256
                                      type: string
                                    frames:
                                      description: The owner's own frames, innermost
                                        first.
                                      items:
                                        maxLength: 256
                                        type: string
                                      maxItems: 12
                                      type: array
                                    libraryFrames:
                                      description: The frames of the libraries that
                                        `place` has called, innermost first.
                                      items:
                                        maxLength: 256
                                        type: string
                                      maxItems: 12
                                      type: array
                                  required:
                                  - place
                                  type: object
                                  description: The stack of its main thread, or of
                                    the worker that the main thread waits for.
                                others:
                                  description: Its other threads and children that
                                    are in the owner's code.
                                  items:
                                    properties:
                                      place:
                                        description: The innermost line of the owner's
                                          own code, as FILE:LINE.
                                        maxLength: 256
                                        type: string
                                      frames:
                                        description: The owner's own frames, innermost
                                          first.
                                        items:
                                          maxLength: 256
                                          type: string
                                        maxItems: 12
                                        type: array
                                      libraryFrames:
                                        description: The frames of the libraries that
                                          `place` has called, innermost first.
                                        items:
                                          maxLength: 256
                                          type: string
                                        maxItems: 12
                                        type: array
                                    required:
                                    - place
                                    type: object
                                  maxItems: 3
                                  type: array
                              required:
                              - pid
                              - stack
                              type: object
                            maxItems: 16
                            type: array
                            description: The stacks that were asked for. They are
                              erased with the query, or after a minute.
                        required:
                        - uid
                        type: object
                      maxItems: 64
                      type: array
                    nccl:
                      properties:
                        suspects:
                          description: The processes that the job waits for. This
                            is the tenant's own word.
                          items:
                            properties:
                              host:
                                description: The address by which NCCL knows the process's
                                  pod.
                                maxLength: 256
                                type: string
                              pid:
                                description: The process's id inside its pod.
                                type: integer
                              rank:
                                type: integer
                                description: Its global rank.
                              reason:
                                description: Why NCCL's answer points to it.
                                maxLength: 256
                                type: string
                            required:
                            - host
                            - pid
                            type: object
                          maxItems: 16
                          type: array
                        problem:
                          maxLength: 256
                          type: string
                          description: Why the port gave no answer that could be used.
                      type: object
                      description: What NCCL's status port said, if it was to be asked.
                  required:
                  - id
                  type: object
                type: object
                description: The answers to `spec.queries`, under the same keys. An
                  answer goes when its query does.
              stalls:
                additionalProperties:
                  properties:
                    pod:
                      description: The pod, as namespace/name.
                      type: string
                    since:
                      description: When its GPUs stopped making progress, on the node's
                        clock.
                      format: date-time
                      type: string
                    quietSince:
                      description: When a rank last began or ceased to be Working
                        or Busy.
                      format: date-time
                      type: string
                    unchangedSince:
                      description: When anything about a rank last changed.
                      format: date-time
                      type: string
                    worked:
                      type: boolean
                      description: Whether its GPUs have worked for it before. Absent
                        if the agent has not watched it from its start.
                    idle:
                      type: boolean
                      description: It has worked before, and no rank has done anything
                        for long enough to tell its owner.
                    standalone:
                      type: boolean
                      description: Its ranks are a whole world, and so wait for no
                        other pod.
                    stuckGpus:
                      description: Those of its GPUs that are busy without progress.
                      items:
                        type: string
                      maxItems: 64
                      type: array
                    ranks:
                      description: A rank is a process with a GPU open, and its descendants.
                      items:
                        properties:
                          state:
                            description: Gone, Waiting, Working, Busy, Still or Unknown.
                            type: string
                          pid:
                            type: integer
                            description: Its process id inside its pod. Absent for
                              one that exited before it was looked at.
                          rank:
                            type: integer
                            description: Its number, from RANK or what its launcher
                              sets instead.
                          worldSize:
                            type: integer
                            description: How many ranks its launcher says there are.
                          gpu:
                            type: string
                            description: The PCI address of its GPU.
                          spins:
                            type: boolean
                            description: Its own kernel neither works nor ends.
                          waitsIn:
                            type: string
                            description: Collective or Rendezvous for torch.distributed,
                              or OtherLibrary.
                          call:
                            maxLength: 256
                            type: string
                            description: The function that it waits in, such as all_reduce.
                          active:
                            type: boolean
                            description: It is Waiting, and yet its threads or children
                              move data or touch new memory.
                          departure:
                            type: string
                            description: 'If it is Gone: Exited, Stopped or MainThreadEnded.'
                          restartsLeft:
                            type: boolean
                            description: Its launcher would start the ranks again
                              after a failure.
                          stackDigest:
                            maxLength: 256
                            type: string
                            description: The same for ranks that stand at the same
                              stack. Absent if the stack moves or cannot be read.
                        required:
                        - state
                        type: object
                      maxItems: 64
                      type: array
                    server:
                      properties:
                        kind:
                          maxLength: 64
                          type: string
                          description: vLLM, SGLang or llama.cpp. Absent for a server
                            whose metrics its pod's annotations name.
                        port:
                          description: The port at which it was asked.
                          type: integer
                        since:
                          description: Since when requests have waited with no progress.
                          format: date-time
                          type: string
                        requests:
                          description: How many waited when it was found.
                          type: integer
                        silent:
                          type: boolean
                          description: Its metrics page does not answer either.
                        mayBePaused:
                          type: boolean
                          description: It can be paused from outside, as for a weight
                            update, so the hang is not proven.
                      required:
                      - port
                      - since
                      type: object
                      description: The pod's server, if it hangs.
                  required:
                  - pod
                  - since
                  - quietSince
                  - unchangedSince
                  type: object
                type: object
                description: By UID, the pods whose GPUs have stood still while a
                  rank waits or none does anything. A stall is no fault.
              gpuCount:
                type: integer
                description: GPUs that are present.
              rdmaPorts:
                items:
                  properties:
                    name:
                      description: The RDMA device, such as mlx5_0.
                      type: string
                    port:
                      description: The port's number on that device.
                      type: integer
                    pci:
                      type: string
                      description: PCI address with the function digit, such as 0000:0c:00.0.
                        Absent for a software device.
                    linkLayer:
                      type: string
                      description: InfiniBand, Ethernet (RoCE) or EFA.
                    state:
                      description: Active, Down, Initializing (it waits for the subnet
                        manager), InPod (a pod has taken it), SwitchedOff (its Ethernet
                        interface is set down), Missing or Unknown. EFA's driver always
                        says Active.
                      type: string
                    rateGbps:
                      type: number
                      description: The link's rate in Gb/s. Absent for EFA, whose
                        driver does not measure it.
                    bestRateGbps:
                      type: number
                      description: The highest rate that it has had while active.
                    expected:
                      type: boolean
                      description: The port has been active before, so it is a fault
                        if it is not. An uncabled port is not expected.
                    counters:
                      additionalProperties:
                        type: integer
                      type: object
                      description: The error counters, as of the last change of the
                        port's state, rate or faults.
                  required:
                  - name
                  type: object
                type: array
                description: The RDMA ports that jobs use. Management ports, bridges
                  and virtual functions are left out.
              rdmaPortCount:
                type: integer
                description: RDMA ports that are active, switched off, or taken by
                  a pod. Absent while that is not known.
              checks:
                items:
                  properties:
                    name:
                      description: Such as kernel-log, nvml or rdma.
                      type: string
                    state:
                      description: 'OK: it runs. Unknown: it cannot, which raises
                        no fault and cures none. NotApplicable: no such hardware.'
                      enum:
                      - OK
                      - Unknown
                      - 'Off'
                      - NotApplicable
                      type: string
                    message:
                      type: string
                      description: Why it is not OK.
                    hasRun:
                      type: boolean
                      description: It has judged this node before, so a fault that
                        it finds now is not preexisting.
                    preexisting:
                      items:
                        type: string
                      type: array
                      description: The ids of the faults that it found at first, for
                        as long as they last. This outlasts a reboot.
                  required:
                  - name
                  type: object
                type: array
                description: Each of the agent's checks, and whether it runs.
              conditions:
                description: Healthy.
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
            description: Written by the agent when something changes.
            default: {}
