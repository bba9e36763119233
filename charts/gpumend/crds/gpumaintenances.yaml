# Generated from operator/gpumend/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpumaintenances.gpumend.dev
  labels:
    app.kubernetes.io/name: gpumend
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: gpumend.dev
  scope: Cluster
  names:
    kind: GpuMaintenance
    listKind: GpuMaintenanceList
    plural: gpumaintenances
    singular: gpumaintenance
    shortNames:
    - gpum
    categories:
    - gpumend
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Step
      type: string
      jsonPath: .spec.step
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Progress
      type: string
      jsonPath: .status.progress
    - name: Needs-Person
      type: string
      jsonPath: .status.conditions[?(@.type=="NeedsPerson")].status
    - name: Reason
      type: string
      jsonPath: .spec.reason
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
        description: Planned work on some GPU nodes, a few at a time. Deleting it
          cancels the work and gives its nodes back.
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
              step:
                enum:
                - RebootNode
                - ResetGPU
                - Test
                - NetworkTest
                - Hold
                type: string
                description: RebootNode, ResetGPU (all GPUs), Test (the load test),
                  NetworkTest (the policy's `networkTest.job` on pairs of nodes),
                  or Hold (drain, and keep the node for a person).
              nodes:
                items:
                  maxLength: 253
                  minLength: 1
                  type: string
                maxItems: 5000
                minItems: 1
                type: array
                description: The nodes, by name.
              gpu:
                maxLength: 14
                pattern: ^[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}$
                type: string
                description: 'For a Hold: only the card at this PCI address is held,
                  where the policy''s `isolation` can do that.'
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
                description: The GPU nodes with these labels. A node that joins later,
                  or gets the labels later, is left out.
              selectedNodes:
                maxLength: 400000
                type: string
                description: 'Written by `maintain`: digests of the names of the nodes
                  in its plan. `nodeSelector` takes no other node.'
              reason:
                default: ''
                description: Why. It is shown on each node.
                maxLength: 500
                type: string
              deadline:
                maxLength: 72
                pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                type: string
                description: How long after a node's cordon its GPU pods, jobs, notebooks
                  and pods with no controller may keep running. Unset, none is ever
                  evicted.
              maxUnavailable:
                default: 5%
                description: 'Nodes held at once: a count, or a share of their policy''s
                  nodes rounded up, for a NetworkTest to at least two. With 0, no
                  more are taken.'
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: must be a count of 0 or more, or a percentage from 0% to
                    100%
                  rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[0-9]{1,2})%$'')'
              testFor:
                maxLength: 72
                pattern: ^([0-9]{1,12}(\.[0-9]{1,3})?ms|[0-9]{1,9}(\.[0-9]{1,3})?s|[0-9]{1,7}(\.[0-9]{1,3})?m|[0-9]{1,5}(\.[0-9]{1,3})?h|[0-9]{1,4}(\.[0-9]{1,3})?d){1,4}$
                type: string
                description: How long the load test runs, from 5s to 1h. Unset, it
                  is the policy's `loadTest.duration`.
            required:
            - step
            type: object
            x-kubernetes-validations:
            - message: 'exactly one of nodes and nodeSelector is required; `nodeSelector:
                {}` selects every GPU node'
              rule: has(self.nodes) != has(self.nodeSelector)
            - message: testFor is only for the step Test
              rule: '!has(self.testFor) || self.step == ''Test'''
            - message: gpu is only for the step Hold, with one node in nodes
              rule: '!has(self.gpu) || (self.step == ''Hold'' && has(self.nodes) &&
                size(self.nodes) == 1)'
            - message: maxUnavailable must leave room for a pair of nodes, for the
                step NetworkTest
              rule: self.step != 'NetworkTest' || type(self.maxUnavailable) != int
                || self.maxUnavailable != 1
            - message: step cannot be changed; delete the GpuMaintenance and make
                another
              rule: has(self.step) == has(oldSelf.step) && (!has(self.step) || self.step
                == oldSelf.step)
            - message: gpu cannot be changed; delete the GpuMaintenance and make another
              rule: has(self.gpu) == has(oldSelf.gpu) && (!has(self.gpu) || self.gpu
                == oldSelf.gpu)
            - message: nodes cannot be changed; delete the GpuMaintenance and make
                another
              rule: has(self.nodes) == has(oldSelf.nodes) && (!has(self.nodes) ||
                self.nodes == oldSelf.nodes)
            - message: nodeSelector cannot be changed; delete the GpuMaintenance and
                make another
              rule: has(self.nodeSelector) == has(oldSelf.nodeSelector) && (!has(self.nodeSelector)
                || self.nodeSelector == oldSelf.nodeSelector)
            - message: selectedNodes cannot be changed; delete the GpuMaintenance
                and make another
              rule: has(self.selectedNodes) == has(oldSelf.selectedNodes) && (!has(self.selectedNodes)
                || self.selectedNodes == oldSelf.selectedNodes)
            description: What is asked.
          status:
            properties:
              observedGeneration:
                description: The generation that this status describes.
                type: integer
              phase:
                enum:
                - Pending
                - Running
                - Stopped
                - Succeeded
                - Failed
                type: string
                description: For people. Programs should use the conditions.
              progress:
                description: Finished nodes and all nodes, such as 3/16.
                type: string
              total:
                description: Nodes that it covers.
                type: integer
              selectedNodes:
                maxLength: 400000
                type: string
                description: 'Unless the spec has them: digests of the names of the
                  nodes that `nodeSelector` matched at the start.'
              waiting:
                description: Nodes whose turn has not come.
                type: integer
              active:
                description: The nodes that it holds now.
                items:
                  properties:
                    node:
                      description: The node's name.
                      type: string
                    message:
                      description: What it waits for, or how it ended.
                      type: string
                  required:
                  - node
                  type: object
                type: array
              blocked:
                description: Up to 20 of the waiting nodes that cannot be taken now,
                  and why.
                items:
                  properties:
                    node:
                      description: The node's name.
                      type: string
                    message:
                      description: What it waits for, or how it ended.
                      type: string
                  required:
                  - node
                  type: object
                type: array
              done:
                description: The nodes that are finished.
                items:
                  type: string
                type: array
              failed:
                description: The nodes on which the step, or the checks after it,
                  failed. Or that a NetworkTest convicted.
                items:
                  properties:
                    node:
                      description: The node's name.
                      type: string
                    message:
                      description: What it waits for, or how it ended.
                      type: string
                  required:
                  - node
                  type: object
                type: array
              skipped:
                description: The nodes on which the step could not run, came to no
                  verdict, or was called off by a person.
                items:
                  properties:
                    node:
                      description: The node's name.
                      type: string
                    message:
                      description: What it waits for, or how it ended.
                      type: string
                  required:
                  - node
                  type: object
                type: array
              versions:
                items:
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
                    count:
                      description: How many nodes went from the one to the other.
                      type: integer
                    nodes:
                      description: The first 20 of them.
                      items:
                        type: string
                      type: array
                  required:
                  - before
                  - count
                  - nodes
                  type: object
                type: array
                description: 'For RebootNode and Hold: the kernels and drivers that
                  the finished nodes had before and after.'
              networkTest:
                properties:
                  pairs:
                    description: Every run, in the order in which it was planned.
                    items:
                      properties:
                        nodes:
                          description: The nodes of rank 0 and rank 1.
                          items:
                            type: string
                          maxItems: 2
                          minItems: 2
                          type: array
                        outcome:
                          enum:
                          - Waiting
                          - Running
                          - Passed
                          - Slow
                          - Failed
                          - NotStarted
                          type: string
                          description: 'Waiting: a node is not free yet. Slow is judged
                            against the other pairs, and can change until the test
                            ends.'
                        speed:
                          type: number
                          description: The lower of the speeds that its pods reported.
                        message:
                          type: string
                          description: Why it failed, or did not start.
                        notStartedOn:
                          type: string
                          description: The node on which the pod did not run.
                        startedAt:
                          format: date-time
                          type: string
                          description: When both nodes were free.
                        runningSince:
                          format: date-time
                          type: string
                          description: When both pods had started.
                        finishedAt:
                          format: date-time
                          type: string
                          description: When it ended.
                      required:
                      - nodes
                      type: object
                    type: array
                  kept:
                    description: The nodes that stay held after a bad run, until they
                      run again.
                    items:
                      type: string
                    type: array
                  convicted:
                    description: The nodes that failed with two partners that passed.
                      Each gets the fault network-test.
                    items:
                      properties:
                        node:
                          description: The node's name.
                          type: string
                        time:
                          description: When it was convicted.
                          format: date-time
                          type: string
                        message:
                          description: With whom it failed, and how.
                          type: string
                        usualSpeed:
                          type: number
                          description: What good pairs measured.
                      required:
                      - node
                      - time
                      - message
                      type: object
                    type: array
                  blamed:
                    description: Where three or more nodes failed, and no more passed.
                      None of them is convicted.
                    items:
                      properties:
                        domain:
                          type: string
                          description: The switch, or else the rack, such as `switch
                            leaf-3`. Absent if no label names one.
                        message:
                          description: How many of its nodes failed.
                          type: string
                      required:
                      - message
                      type: object
                    type: array
                type: object
                description: The pairs of a NetworkTest, and what they show.
              finishedAt:
                format: date-time
                type: string
                description: When the last node was finished.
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
            description: How far it has come.
            default:
              observedGeneration: -1
