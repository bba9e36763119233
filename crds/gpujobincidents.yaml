# Generated from operator/gpumend/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpujobincidents.gpumend.dev
  labels:
    app.kubernetes.io/name: gpumend
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: gpumend.dev
  scope: Namespaced
  names:
    kind: GpuJobIncident
    listKind: GpuJobIncidentList
    plural: gpujobincidents
    singular: gpujobincident
    shortNames:
    - gpujob
    categories:
    - gpumend
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Kind
      type: string
      jsonPath: .spec.workload.kind
    - name: Job
      type: string
      jsonPath: .spec.workload.name
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Suspect
      type: string
      jsonPath: .status.suspects[0].pod
    - name: Node
      type: string
      jsonPath: .status.suspects[0].node
    - name: Why
      type: string
      jsonPath: .status.conditions[?(@.type=="Resolved")].reason
    - name: Needs-Person
      type: string
      jsonPath: .status.conditions[?(@.type=="NeedsPerson")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Summary
      type: string
      jsonPath: .status.summary
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: A job that hangs, or that has a hardware fault under one of its
          pods. It lies in the job's namespace.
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
              workload:
                properties:
                  apiVersion:
                    default: ''
                    description: Its group and version. Empty for a job that only
                      the label gpumend.dev/job holds together.
                    type: string
                  kind:
                    description: Its kind, or Label.
                    type: string
                  name:
                    description: Its name, or the label's value.
                    type: string
                  uid:
                    type: string
                    description: Its UID.
                  group:
                    type: string
                    description: Which of its groups of pods, where each is a job
                      of its own.
                required:
                - kind
                - name
                type: object
                description: 'The job. This is a record, and never an instruction:
                  gpumend acts on faults and pods alone.'
                x-kubernetes-validations:
                - message: workload cannot be changed
                  rule: self == oldSelf
              approval:
                properties:
                  by:
                    description: Who approves. The admission policy requires the caller's
                      own user name, and the verb `approve`.
                    minLength: 1
                    type: string
                required:
                - by
                type: object
                description: Lets a restart that waits for approval go on.
            required:
            - workload
            type: object
            description: The job.
          status:
            properties:
              observedGeneration:
                description: The generation that this status describes.
                type: integer
              reason:
                description: Hung, HardwareFault, Idle, or Working for a job that
                  has waited long for a rank that works.
                type: string
              phase:
                enum:
                - Open
                - Restarting
                - Restarted
                - Ended
                type: string
                description: For people. Programs should use the conditions.
              summary:
                description: Who waits for whom, in one line.
                type: string
              suspects:
                description: Best evidence first. Empty if every rank waits and nothing
                  else is known.
                items:
                  properties:
                    pod:
                      description: The member that the others wait for.
                      type: string
                    node:
                      description: Its node.
                      type: string
                    reason:
                      description: Why it is suspected, for a person.
                      type: string
                    evidence:
                      description: 'The same in one word: HardwareFault, Gone, NotWaiting,
                        OtherCall or Nccl.'
                      type: string
                    podUID:
                      type: string
                      description: The pod's UID.
                    rank:
                      type: integer
                      description: Its rank in the job.
                    gpu:
                      type: string
                      description: The PCI address of its GPU.
                    process:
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
                      description: What /proc showed of its process.
                    place:
                      type: string
                      description: The line of its owner's code at which it stands,
                        as FILE:LINE.
                    nodeCleared:
                      type: boolean
                      description: The cause is known to lie in the job or in an eviction,
                        so this hang does not count against the node.
                  required:
                  - pod
                  - node
                  - reason
                  type: object
                maxItems: 16
                type: array
              verdict:
                type: string
                description: 'What its ranks amount to: Working, Hung, Idle or Unknown.
                  Absent while they have not stalled.'
              proven:
                type: boolean
                description: Nothing outside the job could end its wait.
              server:
                properties:
                  kind:
                    maxLength: 64
                    type: string
                    description: vLLM, SGLang or llama.cpp. Absent for a server whose
                      metrics its pod's annotations name.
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
                    description: It can be paused from outside, as for a weight update,
                      so the hang is not proven.
                required:
                - port
                - since
                type: object
                description: Its server, if that is what hangs. `since` is on the
                  cluster's clock.
              stacks:
                items:
                  properties:
                    state:
                      description: 'What these ranks are doing: Gone, Waiting, Working,
                        Busy, Still or Unknown.'
                      type: string
                    count:
                      description: How many ranks there are in the group.
                      type: integer
                    ranks:
                      maxLength: 256
                      type: string
                      description: Their numbers, such as 0-4,6-63.
                    pod:
                      type: string
                      description: The pod of the first.
                    node:
                      type: string
                      description: Its node.
                    pid:
                      type: integer
                      description: Its process id inside its pod.
                    call:
                      maxLength: 256
                      type: string
                      description: The function that they wait in.
                    departure:
                      type: string
                      description: 'If they are Gone: Exited, Stopped or MainThreadEnded.'
                    stackDigest:
                      maxLength: 256
                      type: string
                      description: What their stacks have in common.
                    stack:
                      properties:
                        place:
                          description: The innermost line of the owner's own code,
                            as FILE:LINE.
                          maxLength: 256
                          type: string
                        frames:
                          description: The owner's own frames, innermost first.
                          items:
                            maxLength: 256
                            type: string
                          maxItems: 12
                          type: array
                        libraryFrames:
                          description: The frames of the libraries that `place` has
                            called, innermost first.
                          items:
                            maxLength: 256
                            type: string
                          maxItems: 12
                          type: array
                      required:
                      - place
                      type: object
                      description: Where they stand. Absent if it cannot be read,
                        or stacks are switched off.
                    others:
                      items:
                        properties:
                          place:
                            description: The innermost line of the owner's own code,
                              as FILE:LINE.
                            maxLength: 256
                            type: string
                          frames:
                            description: The owner's own frames, innermost first.
                            items:
                              maxLength: 256
                              type: string
                            maxItems: 12
                            type: array
                          libraryFrames:
                            description: The frames of the libraries that `place`
                              has called, innermost first.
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
                      description: The first one's other threads and children that
                        are in the owner's code.
                  required:
                  - state
                  - count
                  type: object
                maxItems: 16
                type: array
                description: Its ranks, grouped by stack, suspects first. They stay
                  after the restart.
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
                description: What comes next, and what that waits for.
              warning:
                type: string
                description: What the owner should know before a restart, such as
                  that one eviction ends this Job.
              message:
                type: string
                description: How it ended.
              mode:
                enum:
                - Observe
                - Approve
                - Enforce
                type: string
                description: The weakest mode among the members' nodes.
              members:
                properties:
                  pods:
                    description: The job's running pods with GPUs.
                    type: integer
                  nodes:
                    description: The nodes that they are on.
                    type: integer
                  gpus:
                    description: Their GPUs.
                    type: integer
                  ranks:
                    type: integer
                    description: The ranks that were judged.
                  stuckPods:
                    description: The pods with a rank that waits.
                    type: integer
                  stuckGpus:
                    description: The GPUs that are stuck.
                    type: integer
                type: object
                description: The job's size, and how much of it was stuck.
              gpusByNode:
                additionalProperties:
                  type: integer
                type: object
                description: How many of `members.gpus` are on each node, for up to
                  2,048 nodes.
              faults:
                description: The hardware faults under the job's pods.
                items:
                  properties:
                    node:
                      description: The node.
                      type: string
                    id:
                      description: The fault's id in that node's GpuHealth.
                      type: string
                    firstSeen:
                      description: When this episode began, on the node's clock.
                      format: date-time
                      type: string
                    title:
                      description: The fault in a few words.
                      type: string
                    severity:
                      description: Critical or Degraded.
                      type: string
                  required:
                  - node
                  - id
                  - firstSeen
                  type: object
                type: array
              ncclProblem:
                type: string
                description: Why NCCL's status port was asked in vain.
              ncclAskedAt:
                format: date-time
                type: string
                description: When NCCL's status port was asked. It is asked once.
              restart:
                properties:
                  startedAt:
                    description: When the restart was decided. There is one for each
                      incident at most.
                    format: date-time
                    type: string
                  createdBefore:
                    description: Only members that were created before this are evicted.
                      Later ones are their replacements.
                    format: date-time
                    type: string
                  pods:
                    type: integer
                    description: How many of those were running then.
                  restEvictedAt:
                    format: date-time
                    type: string
                    description: When the members that the job's controller had left
                      were evicted.
                  approvedBy:
                    type: string
                    description: Who approved it.
                  trial:
                    type: boolean
                    description: Other replicas of its server hang too, and wait to
                      see whether this restart helps.
                  helped:
                    type: boolean
                    description: 'For a trial: the new pods became ready, and did
                      not hang.'
                required:
                - startedAt
                - createdBefore
                type: object
                description: The restart, once it is decided.
              wouldRestart:
                properties:
                  at:
                    description: When the restart would have begun.
                    format: date-time
                    type: string
                  policy:
                    description: The policy whose mode held it back. Of several, the
                      one with most of the job's pods.
                    type: string
                required:
                - at
                - policy
                type: object
                description: The restart that Enforce would have made, and Observe
                  did not.
              ending:
                type: string
                description: 'Recovered: the same pods went on, or completed, with
                  no container restarted. PodsEnded: one failed, was deleted or had
                  a container restarted. Restarted: by gpumend. Unknown: as when an
                  agent fell silent.'
              jobKey:
                description: Tells this job from any other, also from a later one
                  of the same name.
                type: string
              podUID:
                type: string
                description: The one pod that this is about, where the job's pods
                  do not wait for each other.
              selector:
                type: string
                description: A label selector that all of the job's pods match.
              startedAt:
                format: date-time
                type: string
                description: When the operator took it up.
              stalledSince:
                format: date-time
                type: string
                description: When its first GPU stopped making progress.
              hungSince:
                format: date-time
                type: string
                description: Since when the job has been hung. Absent if it never
                  was, as far as is known.
              finishedAt:
                format: date-time
                type: string
                description: When it ended.
              expiresAt:
                format: date-time
                type: string
                description: When this record is deleted.
              conditions:
                description: Resolved is False while it lasts. NeedsPerson is True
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
            description: Who is suspected, and what comes next.
            default:
              observedGeneration: -1
