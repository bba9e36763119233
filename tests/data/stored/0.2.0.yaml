# Written by 0.2.0 in the sandbox. Never edit.
holds: ['{"remediation":"t614-1-n0-5fec24","labels":{"nvidia.com/gpu-driver-upgrade.skip":{"set":"true"},"remediation.medik8s.io/exclude-from-remediation":{"set":"true"}},"annotations":{"cluster-autoscaler.kubernetes.io/scale-down-disabled":{"set":"true"},"karpenter.sh/do-not-disrupt":{"set":"true"}}}',
  '{"remediation":"t614-1-n1-6baa46","tried":"Quarantine"}', '{"remediation":"t614-1-n2-52a0e7","labels":{"nvidia.com/gpu-driver-upgrade.skip":{"set":"true"},"remediation.medik8s.io/exclude-from-remediation":{"set":"true"}},"annotations":{"cluster-autoscaler.kubernetes.io/scale-down-disabled":{"set":"true"},"karpenter.sh/do-not-disrupt":{"set":"true"}}}']
objects:
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuJobIncident
  metadata: {name: train-fedc87, namespace: team}
  spec:
    workload: {apiVersion: batch/v1, kind: Job, name: train, uid: 48489692-65c9-4862-8683-5bfea9474086}
  status:
    conditions:
    - {lastTransitionTime: '2026-12-25T15:14:03Z', message: 'the job was restarted: none of its old pods is left', observedGeneration: 1, reason: Restarted,
      status: 'True', type: Resolved}
    - {lastTransitionTime: '2026-12-25T15:14:00Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    expiresAt: '2027-01-24T15:14:03.758652Z'
    faults: []
    finishedAt: '2026-12-25T15:14:03.758652Z'
    hungSince: '2026-12-25T15:13:54.378000Z'
    jobKey: 48489692-65c9-4862-8683-5bfea9474086
    members: {gpus: 16, nodes: 16, pods: 16, stuckGpus: 15, stuckPods: 15}
    message: 'the job was restarted: none of its old pods is left'
    mode: Enforce
    ncclAskedAt: '2026-12-25T15:14:00.737500Z'
    ncclProblem: no process of the pod listens on NCCL's status port
    observedGeneration: 1
    phase: Restarted
    reason: Hung
    restart: {createdBefore: '2026-12-25T15:13:52Z', restEvictedAt: '2026-12-25T15:14:02.863766Z', startedAt: '2026-12-25T15:14:00.863237Z'}
    selector: batch.kubernetes.io/controller-uid=48489692-65c9-4862-8683-5bfea9474086
    startedAt: '2026-12-25T15:14:00.593176Z'
    summary: '15 of 16 pods wait for pod train-7-qjh6x on node node-11: its GPU is idle, and process 4 (python3) is S (sleeping) in hrtimer_nanosleep'
    suspects:
    - evidence: NotWaiting
      gpu: 0000:07:00
      node: node-11
      pod: train-7-qjh6x
      podUID: f18c2de8-7033-448d-bae7-ef5c7344a219
      process:
        gpus: ['0000:07:00']
        kernelStack: [hrtimer_nanosleep, do_syscall_64]
        name: python3
        pid: 4
        state: S (sleeping)
        waitChannel: hrtimer_nanosleep
      rank: 7
      reason: its GPU is idle, and process 4 (python3) is S (sleeping) in hrtimer_nanosleep
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: node-11}
  spec:
    queries:
      48489692-65c9-4862-8683-5bfea9474086:
        askedAt: '2026-12-25T15:14:00.593176Z'
        final: true
        id: 1a2adc41d11
        pods:
        - {name: train-7-qjh6x, namespace: team, uid: f18c2de8-7033-448d-bae7-ef5c7344a219}
  status:
    activity:
      48489692-65c9-4862-8683-5bfea9474086:
        id: 1a2adc41d11
        pods:
        - gpus:
          - {pci: '0000:07:00', use: Idle, watchedSeconds: 12, workedSecondsAgo: 8}
          processes:
          - gpus: ['0000:07:00']
            kernelStack: [hrtimer_nanosleep, do_syscall_64]
            name: python3
            pid: 4
            state: S (sleeping)
            waitChannel: hrtimer_nanosleep
          uid: f18c2de8-7033-448d-bae7-ef5c7344a219
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck]
      simulated: true
      version: 0.1.0
    bootID: c8c7543d-ba56-4f02-bfdb-be7a7c06a757
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {message: the node has no RDMA port that jobs use, name: rdma, state: NotApplicable}
    - {hasRun: true, name: slowdown, state: OK}
    - {message: Fabric Manager has not been seen on this node, name: fabric-manager, state: NotApplicable}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    conditions:
    - {lastTransitionTime: '2026-12-25T15:13:50Z', message: no GPU fault, reason: NoFault, status: 'True', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults: []
    gpuCount: 1
    gpus:
    - architecture: Hopper
      model: NVIDIA H100 (simulated)
      pci: 0000:07:00
      pods: [team/train-7-qjh6x]
      resettable: true
      serial: 0003736710815
      state: OK
      uuid: GPU-deb9ae9f-347a-52d2-9f03-b7fc62568fc1
      vbios: 00.00.00.00.01
    logPosition: 0
    rdmaPortCount: 0
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediationPolicy
  metadata: {name: whole-node}
  spec:
    budget: {maxCordoned: 100%, maxFailuresInARow: 3, maxQuarantined: 10%, maxRepairing: 4, maxRepairsPerHour: 30}
    checks: {}
    drain: {blockedAfter: 20s, bystandersFinishWithin: 0s, degradedFinishWithin: 0s, onTimeout: Wait, quietFor: 2s, retryAfter: 5s, terminationMargin: 2s,
      timeout: 1h}
    escalation: {lastNode: Approve, replaceNode: false}
    jobs: {askNccl: BeforeRestart}
    limits: {reboots: 2, rebootsWithin: 7d, recoveries: 3, resets: 3, resetsWithin: 24h, restarts: 3, restartsWithin: 24h}
    maintenanceWindows: []
    mode: Enforce
    nodeSelector:
      matchExpressions: []
      matchLabels: {pool: whole-node}
    nodeSignals:
    - condition: {status: 'True', type: VMEventScheduled}
      name: maintenance
      remedy: WaitForRecovery
      severity: Degraded
    priority: 1
    reset:
      extraMonitors: []
      monitors:
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.device-plugin, pausedValue: 'false'}
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.dcgm, pausedValue: 'false'}
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.dcgm-exporter, pausedValue: 'false'}
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.gpu-feature-discovery, pausedValue: 'false'}
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.dcgm-dra, pausedValue: 'false'}
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.dcgm-exporter-dra, pausedValue: 'false'}
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.client, pausedValue: 'false'}
      stopPods:
      - {name: nvidia-device-plugin-ds}
      - {app.kubernetes.io/name: nvidia-device-plugin}
    rules: []
    suspend: false
    timers: {agent: 30m, clearFor: 1s, external: 30m, jobRestart: 30s, monitors: 5m, nodeReturn: 2m, reboot: 60s, recheck: 1s, recovery: 30m,
      reset: 60s, retention: 30d, settle: 1s, sharedWithin: 6s, stuckAfter: 5s, verify: 60s, waiting: 1h, yieldFor: 30m}
  status:
    actingSince: '2026-12-25T15:13:42Z'
    conditions:
    - {lastTransitionTime: '2026-12-25T15:13:47Z', message: mode Enforce, observedGeneration: 1, reason: Active, status: 'True', type: Ready}
    cordoned: 10
    maxCordoned: 11
    maxRepairing: 4
    nodes: 11
    observedGeneration: 1
    operatorNamespace: gpumend
    quarantined: 0
    queued: 0
    repairing: 0
    sharedIncidents:
    - id: NIC/LinkError
      members: [rack-1, rack-2, rack-3, rack-4, rack-5, rack-6, rack-7, rack-8]
      message: 8 nodes have the fault NIC/LinkError. Look for a common cause, such as a switch or power
      nodes: 8
      since: '2026-12-25T15:14:01.231000Z'
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: rack-1-3752df}
  spec:
    gpus: []
    nodeName: rack-1
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:07:00', resettable: true, serial: 0001935477351, state: OK, uuid: GPU-735d0a67-0422-550d-b41d-e8f304c72af8,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:17:00', resettable: true, serial: 0000055715859, state: OK, uuid: GPU-03522813-0cdf-5069-b878-2390fa8f44be,
        vbios: 00.00.00.00.01}
    bootID: 3bb4da95-f5e1-43fc-a476-9c006d0c3a1b
    checks: {orderID: verify-d1ea1818-1a2adc44b0c, passedAt: '2026-12-25T15:14:12.998341Z', startedAt: '2026-12-25T15:14:12.364722Z'}
    conditions:
    - {lastTransitionTime: '2026-12-25T15:14:03Z', message: the checks passed; watching for a new fault, observedGeneration: 1, reason: Checks,
      status: Unknown, type: Succeeded}
    - {lastTransitionTime: '2026-12-25T15:14:03Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2026-12-25T15:14:03.360727Z'
    faults:
    - bootID: 3bb4da95-f5e1-43fc-a476-9c006d0c3a1b
      check: rdma
      code: port-down
      component: NIC
      count: 1
      device: mlx5_1
      evidence: ['state Down, physical state Polling', 'link_downed 1, symbol_error 0']
      firstSeen: '2026-12-25T15:14:01.612000Z'
      id: mlx5_1/LinkError/port-down
      kind: LinkError
      mayBeShared: true
      message: Port 1 of mlx5_1 (0000:1c:00.0) is down, and was active before
      remedy: None
      severity: Degraded
      source: Probe
    mode: Enforce
    observedGeneration: 1
    phase: Verifying
    policy: whole-node
    recovery: {clearSince: '2026-12-25T15:14:11.299845Z', relapses: 0, startedAt: '2026-12-25T15:14:03.360727Z'}
    scope:
      gpus: []
      wholeNode: false
    sharedIncidents: [NIC/LinkError]
    startedAt: '2026-12-25T15:14:03.360727Z'
    summary: LinkError (port-down) on mlx5_1
    waitForRecovery:
      faults: [mlx5_1/LinkError/port-down]
      plan: true
      rung: true
    waiting: {message: the checks passed; watching for a new fault, needsPerson: false, reason: Checks, since: '2026-12-25T15:14:12.364722Z',
      until: '2026-12-25T15:14:13.998341Z'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: gpu-8}
  spec: {}
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck]
      simulated: true
      version: 0.1.0
    bootID: f3cafc4e-6251-4085-b8a1-b309b67bdf39
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {hasRun: true, name: rdma, state: OK}
    - {hasRun: true, name: slowdown, state: OK}
    - {message: Fabric Manager has not been seen on this node, name: fabric-manager, state: NotApplicable}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    conditions:
    - {lastTransitionTime: '2026-12-25T15:13:52Z', message: LinkError (port-flapping) on mlx5_0, reason: LinkError, status: 'False', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults:
    - bootID: f3cafc4e-6251-4085-b8a1-b309b67bdf39
      check: rdma
      code: port-flapping
      component: NIC
      count: 1
      device: mlx5_0
      evidence: ['state Active, physical state LinkUp', 'link_downed 3, symbol_error 0']
      firstSeen: '2026-12-25T15:13:52.863000Z'
      id: mlx5_0/LinkError/port-flapping
      kind: LinkError
      mayBeShared: true
      message: Port 1 of mlx5_0 (0000:0c:00.0) went down 3 times or more within 6s
      remedy: WaitForRecovery
      severity: Degraded
      source: Probe
    gpuCount: 2
    gpus:
    - architecture: Hopper
      model: NVIDIA H100 (simulated)
      pci: 0000:07:00
      pods: [team/serve-gpu-8-64cc49c578-q47mf]
      resettable: true
      serial: 0000189140501
      state: OK
      uuid: GPU-0b460e15-bedb-5cc8-9932-a8884cb8e5a4
      vbios: 00.00.00.00.01
    - architecture: Hopper
      model: NVIDIA H100 (simulated)
      pci: 0000:17:00
      pods: [team/serve-gpu-8-64cc49c578-q47mf]
      resettable: true
      serial: 0003586582451
      state: OK
      uuid: GPU-d5c6e7b3-00b7-54fe-a934-a245a9a1cc31
      vbios: 00.00.00.00.01
    logPosition: 0
    rdmaPortCount: 2
    rdmaPorts:
    - bestRateGbps: 400
      counters: {link_downed: 3, symbol_error: 0}
      expected: true
      linkLayer: InfiniBand
      name: mlx5_0
      pci: 0000:0c:00.0
      port: 1
      rateGbps: 400
      state: Active
    - bestRateGbps: 400
      counters: {link_downed: 0, symbol_error: 0}
      expected: true
      linkLayer: InfiniBand
      name: mlx5_1
      pci: 0000:1c:00.0
      port: 1
      rateGbps: 400
      state: Active
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuJobIncident
  metadata: {name: tune-16560e, namespace: team}
  spec:
    workload: {apiVersion: batch/v1, kind: Job, name: tune, uid: d765b25b-c653-41cb-b655-a1c2869d3857}
  status:
    conditions:
    - {lastTransitionTime: '2026-12-25T15:14:06Z', message: 'its pod has left the faulty hardware; if the other ranks hang, the job is restarted',
      observedGeneration: 1, reason: NodeRepair, status: 'False', type: Resolved}
    - {lastTransitionTime: '2026-12-25T15:14:06Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    faults:
    - {firstSeen: '2026-12-25T15:14:06.325000Z', id: '0000:07:00/Lost/79', node: node-5, severity: Critical, title: 'Lost (Xid 79) on 0000:07:00'}
    - {firstSeen: '2026-12-25T15:14:06.408000Z', id: '0000:07:00/Lost/unreachable', node: node-5, severity: Critical, title: 'Lost (unreachable)
        on 0000:07:00'}
    jobKey: d765b25b-c653-41cb-b655-a1c2869d3857
    members: {gpus: 16, nodes: 16, pods: 16, stuckGpus: 0, stuckPods: 0}
    mode: Enforce
    observedGeneration: 1
    phase: Open
    reason: HardwareFault
    selector: batch.kubernetes.io/controller-uid=d765b25b-c653-41cb-b655-a1c2869d3857
    startedAt: '2026-12-25T15:14:06.491926Z'
    summary: 'a hardware fault lies under pod tune-2-vn6zs on node node-5: its node has Lost (Xid 79) on 0000:07:00'
    suspects:
    - {evidence: HardwareFault, gpu: '0000:07:00', node: node-5, pod: tune-2-vn6zs, podUID: b93801f7-3137-4c55-b144-8ae526786c94, rank: 2, reason: 'its
        node has Lost (Xid 79) on 0000:07:00'}
    waiting: {message: 'its pod has left the faulty hardware; if the other ranks hang, the job is restarted', needsPerson: false, reason: NodeRepair,
      since: '2026-12-25T15:14:06.491926Z'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-9-a28f8f}
  spec:
    gpus: []
    nodeName: gpu-9
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    admittedAt: '2026-12-25T15:13:55.111660Z'
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:07:00', resettable: true, serial: 0002496091486, state: Faulty, uuid: GPU-94c7555e-8f77-57b1-8714-9102c0fb6bf4,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:17:00', resettable: true, serial: 0001961940652, state: OK, uuid: GPU-74f0d6ac-1654-584e-8b4c-c42d28104bdb,
        vbios: 00.00.00.00.01}
    bootID: 1c4c5396-db27-40d0-a39d-f1ecbe165c0a
    conditions:
    - {lastTransitionTime: '2026-12-25T15:13:55Z', message: 'Slowdown (thermal-slowdown) on 0000:07:00 cannot be seen on an idle GPU. Mend its
        cause. Then: `kubectl gpumend release gpu-9`', observedGeneration: 1, reason: WaitForRecovery, status: Unknown, type: Succeeded}
    - {lastTransitionTime: '2026-12-25T15:13:55Z', message: 'Slowdown (thermal-slowdown) on 0000:07:00 cannot be seen on an idle GPU. Mend its
        cause. Then: `kubectl gpumend release gpu-9`', observedGeneration: 1, reason: WaitForRecovery, status: 'True', type: NeedsPerson}
    cordonedAt: '2026-12-25T15:13:55.111660Z'
    evictedPods:
    - {gpus: 2, name: serve-gpu-9-857dfdd94d-67np2, namespace: team, owner: Deployment/serve-gpu-9, state: Evicted, uid: dbc943a4-d79f-4148-a313-d66a90d332d3}
    faults:
    - {bootID: 1c4c5396-db27-40d0-a39d-f1ecbe165c0a, check: slowdown, code: thermal-slowdown, component: GPU, count: 1, firstSeen: '2026-12-25T15:13:52.458000Z',
      id: '0000:07:00/Slowdown/thermal-slowdown', kind: Slowdown, message: 'GPU 0000:07:00 runs at 345 MHz and 92 C, beside 1 at 1980 MHz, because
        of heat, for most of 4s', needsLoad: true, pci: '0000:07:00', remedy: None, severity: Degraded, source: Probe}
    mode: Enforce
    observedGeneration: 1
    phase: Waiting
    policy: whole-node
    recovery: {relapses: 0, startedAt: '2026-12-25T15:13:55.111660Z'}
    scope:
      gpus: ['0000:07:00']
      wholeNode: false
    startedAt: '2026-12-25T15:13:55.111660Z'
    summary: Slowdown (thermal-slowdown) on 0000:07:00
    waitForRecovery:
      faults: ['0000:07:00/Slowdown/thermal-slowdown']
      plan: true
      rung: true
    waiting: {message: 'Slowdown (thermal-slowdown) on 0000:07:00 cannot be seen on an idle GPU. Mend its cause. Then: `kubectl gpumend release
        gpu-9`', needsPerson: true, reason: WaitForRecovery, since: '2026-12-25T15:13:55.478343Z', summary: 'Slowdown (thermal-slowdown) on 0000:07:00
        cannot be seen on an idle GPU. Mend its cause'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: gpu-7}
  spec:
    order:
      action: RebootNode
      bootID: 7ae55751-3a4c-4328-a02e-87928f1dcffa
      expires: '2026-12-25T15:14:55.621888Z'
      gpus: []
      id: rebootnode-fc22c1e8-1a2adc409a5
      reason: GspTimeout (Xid 119) on 0000:07:00, GpuRemediation gpu-7-6c5324
      sparedPods: [674644a6-eca4-41c6-8a85-546add3341df, ad30f0b9-d1b4-4beb-912b-ff70adaf7583]
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck]
      simulated: true
      version: 0.1.0
    bootID: 7ae55751-3a4c-4328-a02e-87928f1dcffa
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, message: NVML missed its deadline, name: nvml, state: Unknown}
    - {message: the node has no RDMA port that jobs use, name: rdma, state: NotApplicable}
    - {hasRun: true, message: the driver does not answer, name: slowdown, state: Unknown}
    - {message: Fabric Manager has not been seen on this node, name: fabric-manager, state: NotApplicable}
    - {message: the driver does not answer, name: fabric-health, state: Unknown}
    - {hasRun: true, message: the driver does not answer, name: pcie-width, state: Unknown}
    - {message: the driver does not answer, name: error-rates, state: Unknown}
    - {message: the driver does not answer, name: temperature, state: Unknown}
    conditions:
    - {lastTransitionTime: '2026-12-25T15:13:52Z', message: 'GspTimeout (Xid 119) on 0000:07:00', reason: GspTimeout, status: 'False', type: Healthy}
    driver: {message: NVML missed its deadline, state: Unavailable, version: simulated}
    faults:
    - bootID: 7ae55751-3a4c-4328-a02e-87928f1dcffa
      check: kernel-log
      component: GPU
      count: 3
      evidence: ['NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected
          function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).']
      firstSeen: '2026-12-25T15:13:52.335000Z'
      id: 0000:07:00/GspTimeout/119
      kind: GspTimeout
      lastSeen: '2026-12-25T15:13:52.335909Z'
      message: 'Xid 119: The GPU''s system processor (GSP) did not answer the driver'
      pci: 0000:07:00
      process: nv-hostengine
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
      xid: 119
    - bootID: 7ae55751-3a4c-4328-a02e-87928f1dcffa
      check: kernel-log
      code: rate-limit
      component: GPU
      count: 1
      evidence: ['NVRM: Rate limiting GSP RPC error prints for GPU at PCI:0000:07:00 (printing 1 of every 30).  The GPU likely needs to be reset.']
      firstSeen: '2026-12-25T15:13:52.335000Z'
      id: 0000:07:00/GspTimeout/rate-limit
      kind: GspTimeout
      message: GSP timeouts go on, and the driver has stopped logging each one
      pci: 0000:07:00
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
    - {bootID: 7ae55751-3a4c-4328-a02e-87928f1dcffa, check: nvml, code: nvml, component: GPU, count: 1, firstSeen: '2026-12-25T15:13:53.392000Z',
      id: '0000:07:00/Hung/nvml', kind: Hung, message: 'The driver does not answer: NVML missed its deadline', pci: '0000:07:00', remedy: ResetGPU,
      severity: Critical, source: Probe}
    gpuCount: 2
    gpus:
    - {architecture: Ampere, model: NVIDIA A40 (simulated), pci: '0000:07:00', resettable: true, serial: '0002147647173', state: Faulty, uuid: GPU-80027ec5-cb70-580d-8a6a-bfa1499ac1e7,
      vbios: 00.00.00.00.01}
    - {architecture: Ampere, model: NVIDIA A40 (simulated), pci: '0000:17:00', resettable: true, serial: 0003817476585, state: Unknown, uuid: GPU-e38a11e9-2139-51e6-b00c-e466897862fa,
      vbios: 00.00.00.00.01}
    logPosition: 6
    order:
      action: ResetGPU
      bootID: 7ae55751-3a4c-4328-a02e-87928f1dcffa
      evidence:
        kernelLines: ['NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build', 'NVRM: GPU at PCI:0000:07:00: GPU-80027ec5-cb70-580d-8a6a-bfa1499ac1e7',
          'NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected
            function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: GPU0 RPC history (CPU -> GSP):', 'NVRM: Xid (PCI:0000:07:00): 119, pid=4127,
            name=nvidia-smi, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).',
          'NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=python3, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function
            76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: Rate limiting GSP RPC error prints for GPU at PCI:0000:07:00 (printing 1 of every
            30).  The GPU likely needs to be reset.']
        nvml: []
        processes: ['team/serve-gpu-7-68fc4d76b9-9d788 on 0000:17:00']
      id: resetgpu-fc22c1e8-1a2adc40417
      message: nvidia-smi could not reset the GPU
      state: Failed
      time: '2026-12-25T15:13:54.749993Z'
    rdmaPortCount: 0
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: gpu-2}
  spec:
    order:
      action: Verify
      bootID: 8c22edbe-233f-493e-9bbc-e6bb347f1c63
      checks: [nvml]
      gpus: ['0000:07:00']
      id: verify-78478f07-1a2adc419dc-8c22edbe
      reason: ''
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck]
      simulated: true
      version: 0.1.0
    bootID: 8c22edbe-233f-493e-9bbc-e6bb347f1c63
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {message: the node has no RDMA port that jobs use, name: rdma, state: NotApplicable}
    - {hasRun: true, name: slowdown, state: OK}
    - {message: Fabric Manager has not been seen on this node, name: fabric-manager, state: NotApplicable}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    conditions:
    - {lastTransitionTime: '2026-12-25T15:13:59Z', message: 'StuckUtilization on 0000:07:00', observedGeneration: 1, reason: StuckUtilization,
      status: 'False', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults: []
    gpuCount: 2
    gpus:
    - {architecture: Ampere, model: NVIDIA A30 (simulated), pci: '0000:07:00', resettable: true, serial: 0001639875556, state: OK, uuid: GPU-61be83e4-7c4a-5c22-95fa-6ee2429d1e7e,
      vbios: 00.00.00.00.01}
    - architecture: Ampere
      model: NVIDIA A30 (simulated)
      pci: 0000:17:00
      pods: [team/serve-gpu-2-75d5c7f667-p9lxc]
      resettable: true
      serial: '0002032474553'
      state: OK
      uuid: GPU-792519b9-116e-58cf-9784-5b9ba73fa6d3
      vbios: 00.00.00.00.01
    logPosition: 0
    order: {action: Verify, bootID: 8c22edbe-233f-493e-9bbc-e6bb347f1c63, id: verify-78478f07-1a2adc419dc-8c22edbe, message: the canary passed
        on 1 GPU(s), state: Succeeded, time: '2026-12-25T15:14:00.231953Z'}
    rdmaPortCount: 0
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-5-58f2c6}
  spec:
    gpus: []
    nodeName: gpu-5
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    admittedAt: '2026-12-25T15:13:55.074069Z'
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:07:00', resettable: true, serial: 0003048026763, state: Faulty, uuid: GPU-b5ad328b-7de8-5e29-9863-247a168d1c5d,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:17:00', resettable: true, serial: 0002229850050, state: Unknown, uuid: GPU-84e8cfc2-163c-5b51-a417-ee6624e49a7a,
        vbios: 00.00.00.00.01}
    bootID: f874d622-d977-46e1-8bbf-40766bdf57a4
    conditions:
    - {lastTransitionTime: '2026-12-25T15:13:53Z', message: ResetGPU is under way, observedGeneration: 1, reason: StepRunning, status: Unknown,
      type: Succeeded}
    - {lastTransitionTime: '2026-12-25T15:13:53Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2026-12-25T15:13:53.893109Z'
    drain: {monitorsPausedAt: '2026-12-25T15:13:56.162441Z', startedAt: '2026-12-25T15:13:55.074069Z'}
    evictedPods:
    - {gpus: 1, name: serve-gpu-5-54c76dd4b5-dhslt, namespace: team, owner: Deployment/serve-gpu-5, state: Evicted, uid: ab561705-1ed9-4088-9231-3c4a43358cc2}
    faults:
    - {bootID: f874d622-d977-46e1-8bbf-40766bdf57a4, check: nvml, code: nvml, component: GPU, count: 1, firstSeen: '2026-12-25T15:13:53.484000Z',
      id: '0000:07:00/Hung/nvml', kind: Hung, message: 'The driver does not answer: NVML missed its deadline', pci: '0000:07:00', remedy: ResetGPU,
      severity: Critical, source: Probe}
    mode: Enforce
    observedGeneration: 1
    phase: Repairing
    plan: [ResetGPU, RebootNode, Quarantine]
    policy: default
    rung: ResetGPU
    scope:
      gpus: ['0000:07:00']
      wholeNode: false
    startedAt: '2026-12-25T15:13:53.893109Z'
    steps:
    - bootID: f874d622-d977-46e1-8bbf-40766bdf57a4
      deadline: '2026-12-25T15:14:56.162441Z'
      gpus: ['0000:07:00']
      message: ''
      orderID: resetgpu-a16b06fe-1a2adc40bc2
      outcome: Running
      rung: ResetGPU
      startedAt: '2026-12-25T15:13:56.162441Z'
      targetUID: 8ea1325f-e810-4d9d-ad8b-212fa2f8476b
    summary: Hung (nvml) on 0000:07:00
    waiting: {message: ResetGPU is under way, needsPerson: false, reason: StepRunning, since: '2026-12-25T15:13:56.162441Z', until: '2026-12-25T15:14:56.162441Z'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-6-1786cc}
  spec:
    gpus: []
    nodeName: gpu-6
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    admittedAt: '2026-12-25T15:13:52.604494Z'
    answered: true
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:07:00', resettable: true, serial: 0000784935487, state: Faulty, uuid: GPU-2ec92a3f-0a3c-57b5-ae74-b414fcd5a5f4,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:17:00', resettable: true, serial: '0003457763065', state: OK, uuid: GPU-ce1946f9-363c-57b5-be4d-788399b5b02b,
        vbios: 00.00.00.00.01}
    bootID: a0edc998-d6db-4110-a846-0d2a08689c67
    conditions:
    - {lastTransitionTime: '2026-12-25T15:13:55Z', message: 'ResetGPU worked: the canary passed on 1 GPU(s)', observedGeneration: 1, reason: Repaired,
      status: 'True', type: Succeeded}
    - {lastTransitionTime: '2026-12-25T15:13:52Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2026-12-25T15:13:52.604494Z'
    evictedPods:
    - {gpus: 1, name: serve-gpu-6-659b7bbf55-744zl, namespace: team, owner: Deployment/serve-gpu-6, state: Evicted, uid: 8f691313-02c3-4a34-b952-4eddbd4539c9}
    faults:
    - bootID: a0edc998-d6db-4110-a846-0d2a08689c67
      check: kernel-log
      component: GPU
      count: 1
      evidence: ['NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected
          function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).']
      firstSeen: '2026-12-25T15:13:52.335000Z'
      id: 0000:07:00/GspTimeout/119
      kind: GspTimeout
      message: 'Xid 119: The GPU''s system processor (GSP) did not answer the driver'
      pci: 0000:07:00
      process: nv-hostengine
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
      xid: 119
    finishedAt: '2026-12-25T15:13:55.848125Z'
    message: 'ResetGPU worked: the canary passed on 1 GPU(s)'
    mode: Enforce
    observedGeneration: 1
    phase: Succeeded
    plan: []
    policy: default
    reason: Repaired
    rung: ResetGPU
    scope:
      gpus: ['0000:07:00']
      wholeNode: false
    startedAt: '2026-12-25T15:13:52.604494Z'
    steps:
    - bootID: a0edc998-d6db-4110-a846-0d2a08689c67
      deadline: '2026-12-25T15:14:53.937686Z'
      evidence:
        kernelLines: ['NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build', 'NVRM: GPU at PCI:0000:07:00: GPU-2ec92a3f-0a3c-57b5-ae74-b414fcd5a5f4',
          'NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected
            function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).']
        nvml: []
        processes: ['team/serve-gpu-6-659b7bbf55-hh5m9 on 0000:17:00']
      finishedAt: '2026-12-25T15:13:55.848125Z'
      gpus: ['0000:07:00']
      message: the canary passed on 1 GPU(s)
      orderID: resetgpu-eeee1891-1a2adc40311
      outcome: Succeeded
      rung: ResetGPU
      startedAt: '2026-12-25T15:13:53.937686Z'
      targetUID: ceb3f16f-3f56-4766-bcdb-b902bd3f3a65
    summary: GspTimeout (Xid 119) on 0000:07:00
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: gpu-9}
  spec: {}
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck]
      simulated: true
      version: 0.1.0
    bootID: 1c4c5396-db27-40d0-a39d-f1ecbe165c0a
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {hasRun: true, name: rdma, state: OK}
    - {hasRun: true, name: slowdown, state: OK}
    - {message: Fabric Manager has not been seen on this node, name: fabric-manager, state: NotApplicable}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    conditions:
    - {lastTransitionTime: '2026-12-25T15:13:54Z', message: 'Slowdown (thermal-slowdown) on 0000:07:00', reason: Slowdown, status: 'False', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults:
    - {bootID: 1c4c5396-db27-40d0-a39d-f1ecbe165c0a, check: slowdown, code: thermal-slowdown, component: GPU, count: 1, firstSeen: '2026-12-25T15:13:52.458000Z',
      id: '0000:07:00/Slowdown/thermal-slowdown', kind: Slowdown, message: 'GPU 0000:07:00 runs at 345 MHz and 92 C, beside 1 at 1980 MHz, because
        of heat, for most of 4s', needsLoad: true, pci: '0000:07:00', remedy: WaitForRecovery, severity: Degraded, source: Probe}
    gpuCount: 2
    gpus:
    - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:07:00', resettable: true, serial: 0002496091486, state: Faulty, uuid: GPU-94c7555e-8f77-57b1-8714-9102c0fb6bf4,
      vbios: 00.00.00.00.01}
    - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:17:00', resettable: true, serial: 0001961940652, state: OK, uuid: GPU-74f0d6ac-1654-584e-8b4c-c42d28104bdb,
      vbios: 00.00.00.00.01}
    logPosition: 0
    rdmaPortCount: 2
    rdmaPorts:
    - bestRateGbps: 400
      counters: {link_downed: 0, symbol_error: 0}
      expected: true
      linkLayer: InfiniBand
      name: mlx5_0
      pci: 0000:0c:00.0
      port: 1
      rateGbps: 400
      state: Active
    - bestRateGbps: 400
      counters: {link_downed: 0, symbol_error: 0}
      expected: true
      linkLayer: InfiniBand
      name: mlx5_1
      pci: 0000:1c:00.0
      port: 1
      rateGbps: 400
      state: Active
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuMaintenance
  metadata: {name: fan}
  spec:
    maxUnavailable: 5%
    nodes: [t614-1-n0, typo]
    reason: new fan
    step: Hold
  status:
    active:
    - {message: 'in maintenance: new fan. Then: `kubectl gpumend release t614-1-n0`', node: t614-1-n0}
    blocked: []
    conditions:
    - {lastTransitionTime: '2026-12-25T17:30:52Z', message: '1 skipped, 1 held', observedGeneration: 1, reason: Running, status: Unknown, type: Succeeded}
    - {lastTransitionTime: '2026-12-25T17:30:52Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    done: []
    failed: []
    observedGeneration: 1
    phase: Running
    progress: 1/2
    skipped:
    - {message: there is no such node, node: typo}
    total: 2
    waiting: 0
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuMaintenance
  metadata: {name: kernel}
  spec:
    deadline: 12h
    maxUnavailable: 100%
    nodeSelector:
      matchExpressions: []
      matchLabels: {pool: t614-1}
    reason: kernel update
    step: RebootNode
  status:
    active:
    - {message: 'the node is paused: looking (sandbox-admin, 2026-12-25 17:30 UTC, until 2026-12-25 19:30:55 UTC)', node: t614-1-n2}
    blocked:
    - {message: it is quarantined, node: t614-1-n1}
    conditions:
    - {lastTransitionTime: '2026-12-25T17:30:43Z', message: '1 done, 1 held, 1 waiting', observedGeneration: 1, reason: Running, status: Unknown,
      type: Succeeded}
    - {lastTransitionTime: '2026-12-25T17:30:43Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    done: [t614-1-n0]
    failed: []
    observedGeneration: 1
    phase: Running
    progress: 1/3
    skipped: []
    total: 3
    waiting: 1
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediationPolicy
  metadata: {name: t614-1}
  spec:
    budget: {maxCordoned: 100%, maxFailuresInARow: 3, maxQuarantined: 10%, maxRepairing: 100%, maxRepairsPerHour: 30}
    checks: {}
    drain: {blockedAfter: 3m, bystandersFinishWithin: 0s, degradedFinishWithin: 4h, onTimeout: Wait, quietFor: 1s, retryAfter: 1s, terminationMargin: 500ms,
      timeout: 1h}
    escalation: {lastNode: Approve, replaceNode: false}
    jobs: {askNccl: BeforeRestart}
    limits: {hardwareEpisodes: 3, reboots: 2, rebootsWithin: 7d, recoveries: 3, resets: 3, resetsWithin: 24h, restarts: 3, restartsWithin: 24h}
    loadTest: {afterRepair: true, duration: 90s, every: 30d}
    maintenanceWindows: []
    mode: Enforce
    newNodes: {duration: 2m, readyWithin: 30m, taint: example.com/unproven}
    nodeSelector:
      matchExpressions: []
      matchLabels: {pool: t614-1}
    priority: 0
    reset:
      extraMonitors: []
      monitors:
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.device-plugin, pausedValue: 'false'}
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.dcgm, pausedValue: 'false'}
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.dcgm-exporter, pausedValue: 'false'}
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.gpu-feature-discovery, pausedValue: 'false'}
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.dcgm-dra, pausedValue: 'false'}
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.dcgm-exporter-dra, pausedValue: 'false'}
      - {addIfAbsent: false, nodeLabel: nvidia.com/gpu.deploy.client, pausedValue: 'false'}
      stopPods:
      - {name: nvidia-device-plugin-ds}
      - {app.kubernetes.io/name: nvidia-device-plugin}
    rules: []
    suspend: false
    timers: {agent: 30m, clearFor: 1m, external: 30m, jobRestart: 30s, monitors: 5m, nodeReturn: 2m, reboot: 30m, recheck: 500ms, recovery: 30m,
      reset: 10m, retention: 30d, settle: 500ms, sharedWithin: 2m, stuckAfter: 1s, verify: 15m, waiting: 1h, yieldFor: 30m}
  status:
    actingSince: '2026-12-25T17:30:14Z'
    conditions:
    - {lastTransitionTime: '2026-12-25T17:30:27Z', message: mode Enforce, observedGeneration: 2, reason: Active, status: 'True', type: Ready}
    cordoned: 0
    maxCordoned: 3
    maxRepairing: 3
    nodes: 3
    observedGeneration: 2
    operatorNamespace: gpumend
    quarantined: 1
    queued: 0
    repairing: 0
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: t614-1-n1}
  spec:
    fence:
      faults: []
      id: 82c653af-c55f-4045-aadb-34b6846c2bbc-427
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck, LoadTest]
      simulated: true
      version: 0.2.0
    bootID: 38e6ff88-8f5d-4d31-b3f3-d07e752e13fe
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {message: the node has no RDMA port that jobs use, name: rdma, state: NotApplicable}
    - {hasRun: true, name: slowdown, state: OK}
    - {message: Fabric Manager has not been seen on this node, name: fabric-manager, state: NotApplicable}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    - {hasRun: true, name: load-test, state: OK}
    conditions:
    - {lastTransitionTime: '2026-12-25T17:30:36Z', message: 'Other (wrong-result) on 0000:17:00', reason: Other, status: 'False', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults:
    - {bootID: 38e6ff88-8f5d-4d31-b3f3-d07e752e13fe, check: load-test, code: wrong-result, component: GPU, count: 1, firstSeen: '2026-12-25T17:30:34.827000Z',
      id: '0000:17:00/Other/wrong-result', kind: Other, message: 'The GPU gave wrong results in two runs: BF16 on SM 17 had 0x3f81 for 0x3f80
        (1 wrong)', pci: '0000:17:00', remedy: Quarantine, severity: Critical, source: Probe}
    gpuCount: 2
    gpus:
    - architecture: Hopper
      loadTest:
        bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
        formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
        message: gave exact results
        outcome: Passed
        passedAt: '2026-12-25T17:30:34.826766Z'
        powerLimitWatts: 700
        seconds: 180
        speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
        time: '2026-12-25T17:30:34.826766Z'
      model: NVIDIA H100 (simulated)
      pci: 0000:07:00
      resettable: true
      serial: 0001216496859
      state: OK
      uuid: GPU-488244db-f3a5-59d0-a1e7-c7b2fe81d982
      vbios: 00.00.00.00.01
    - architecture: Hopper
      loadTest:
        formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
        message: 'gave wrong results in two runs: BF16 on SM 17 had 0x3f81 for 0x3f80 (1 wrong)'
        outcome: WrongResult
        powerLimitWatts: 700
        seconds: 180
        speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
        time: '2026-12-25T17:30:34.826766Z'
      model: NVIDIA H100 (simulated)
      pci: 0000:17:00
      resettable: true
      serial: 0002815473931
      state: Faulty
      uuid: GPU-a7d0b90b-5992-5d73-8c39-9e47a6ad7ae5
      vbios: 00.00.00.00.01
    logPosition: 0
    order: {action: Verify, bootID: 38e6ff88-8f5d-4d31-b3f3-d07e752e13fe, id: verify-82c653af-1a2ae412242-38e6ff88, message: 'in the load test,
        0000:17:00 gave wrong results in two runs: BF16 on SM 17 had 0x3f81 for 0x3f80 (1 wrong)', state: Failed, time: '2026-12-25T17:30:34.846448Z'}
    rdmaPortCount: 0
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: t614-1-n0-005968}
  spec:
    gpus: []
    nodeName: t614-1-n0
    planned: {cause: NewNode, step: Test}
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - architecture: Hopper
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2026-12-25T17:30:30.230107Z'
          powerLimitWatts: 700
          seconds: 90
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2026-12-25T17:30:30.230107Z'
        model: NVIDIA H100 (simulated)
        pci: 0000:07:00
        resettable: true
        serial: 0003192573964
        state: OK
        uuid: GPU-be4ad00c-12a9-5585-9ce1-a7165a034cf5
        vbios: 00.00.00.00.01
      - architecture: Hopper
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2026-12-25T17:30:30.230107Z'
          powerLimitWatts: 700
          seconds: 90
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2026-12-25T17:30:30.230107Z'
        model: NVIDIA H100 (simulated)
        pci: 0000:17:00
        resettable: true
        serial: 0002903641495
        state: OK
        uuid: GPU-ad120d97-94e3-5b03-9650-85ec7563c241
        vbios: 00.00.00.00.01
    bootID: 86c51334-cf57-4265-8f27-14534abbfc96
    conditions:
    - {lastTransitionTime: '2026-12-25T17:30:41Z', message: the canary passed on 2 GPU(s); the load test passed on 2 GPU(s), observedGeneration: 1,
      reason: Completed, status: 'True', type: Succeeded}
    - {lastTransitionTime: '2026-12-25T17:30:38Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    finishedAt: '2026-12-25T17:30:41.456581Z'
    message: the canary passed on 2 GPU(s); the load test passed on 2 GPU(s)
    mode: Enforce
    observedGeneration: 1
    phase: Succeeded
    policy: t614-1
    reason: Completed
    startedAt: '2026-12-25T17:30:38.535392Z'
    summary: 'New node: load test'
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: t614-1-n0-5fec24}
  spec:
    gpus: []
    nodeName: t614-1-n0
    planned: {cause: Maintenance, maintenance: fan, maintenanceUID: ed247475-d3da-41b7-afed-39981bab9d87, step: Hold}
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - architecture: Hopper
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2026-12-25T17:30:50.263324Z'
          powerLimitWatts: 700
          seconds: 90
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2026-12-25T17:30:50.263324Z'
        model: NVIDIA H100 (simulated)
        pci: 0000:07:00
        resettable: true
        serial: 0003192573964
        state: OK
        uuid: GPU-be4ad00c-12a9-5585-9ce1-a7165a034cf5
        vbios: 00.00.00.00.01
      - architecture: Hopper
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2026-12-25T17:30:50.263324Z'
          powerLimitWatts: 700
          seconds: 90
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2026-12-25T17:30:50.263324Z'
        model: NVIDIA H100 (simulated)
        pci: 0000:17:00
        resettable: true
        serial: 0002903641495
        state: OK
        uuid: GPU-ad120d97-94e3-5b03-9650-85ec7563c241
        vbios: 00.00.00.00.01
    bootID: f8ab8210-9577-4ff0-8415-02c3f63aebc9
    conditions:
    - {lastTransitionTime: '2026-12-25T17:30:53Z', message: 'in maintenance: new fan. Then: `kubectl gpumend release t614-1-n0`', observedGeneration: 1,
      reason: InMaintenance, status: Unknown, type: Succeeded}
    - {lastTransitionTime: '2026-12-25T17:30:53Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2026-12-25T17:30:53.294783Z'
    inMaintenanceSince: '2026-12-25T17:30:53.294783Z'
    mode: Enforce
    observedGeneration: 1
    phase: Waiting
    policy: t614-1
    startedAt: '2026-12-25T17:30:53.294783Z'
    summary: 'Maintenance: Hold (new fan)'
    waiting: {message: 'in maintenance: new fan. Then: `kubectl gpumend release t614-1-n0`', needsPerson: false, reason: InMaintenance, since: '2026-12-25T17:30:53.294783Z',
      summary: 'in maintenance: new fan'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: t614-1-n0-6aa5ae}
  spec:
    gpus: []
    nodeName: t614-1-n0
    planned: {cause: Maintenance, maintenance: kernel, maintenanceUID: 1bde578c-13ae-429c-a9e6-3c172d5e1e8b, step: RebootNode}
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - architecture: Hopper
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2026-12-25T17:30:39.780795Z'
          powerLimitWatts: 700
          seconds: 120
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2026-12-25T17:30:39.780795Z'
        model: NVIDIA H100 (simulated)
        pci: 0000:07:00
        resettable: true
        serial: 0003192573964
        state: OK
        uuid: GPU-be4ad00c-12a9-5585-9ce1-a7165a034cf5
        vbios: 00.00.00.00.01
      - architecture: Hopper
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2026-12-25T17:30:39.780795Z'
          powerLimitWatts: 700
          seconds: 120
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2026-12-25T17:30:39.780795Z'
        model: NVIDIA H100 (simulated)
        pci: 0000:17:00
        resettable: true
        serial: 0002903641495
        state: OK
        uuid: GPU-ad120d97-94e3-5b03-9650-85ec7563c241
        vbios: 00.00.00.00.01
    bootID: f8ab8210-9577-4ff0-8415-02c3f63aebc9
    conditions:
    - {lastTransitionTime: '2026-12-25T17:30:51Z', message: the canary passed on 2 GPU(s); the load test passed on 2 GPU(s), observedGeneration: 1,
      reason: Completed, status: 'True', type: Succeeded}
    - {lastTransitionTime: '2026-12-25T17:30:46Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2026-12-25T17:30:46.748658Z'
    finishedAt: '2026-12-25T17:30:51.173692Z'
    message: the canary passed on 2 GPU(s); the load test passed on 2 GPU(s)
    mode: Enforce
    observedGeneration: 1
    phase: Succeeded
    plan: []
    policy: t614-1
    reason: Completed
    rung: RebootNode
    scope:
      gpus: []
      wholeNode: true
    startedAt: '2026-12-25T17:30:46.748658Z'
    steps:
    - bootID: 86c51334-cf57-4265-8f27-14534abbfc96
      deadline: '2026-12-25T18:00:46.748658Z'
      evidence:
        kernelLines: ['NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build']
        nvml: []
        processes: []
      finishedAt: '2026-12-25T17:30:51.173692Z'
      gpus: []
      message: the canary passed on 2 GPU(s); the load test passed on 2 GPU(s)
      orderID: rebootnode-b9ae4d71-1a2ae41545c
      outcome: Succeeded
      rung: RebootNode
      startedAt: '2026-12-25T17:30:46.748658Z'
      targetUID: d9ab25b8-9453-4520-bd1b-c94662f45766
    summary: 'Maintenance: RebootNode (kernel update)'
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: t614-1-n0-c1369e}
  spec:
    gpus: []
    nodeName: t614-1-n0
    planned: {cause: Schedule, step: Test}
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:07:00', resettable: true, serial: 0003192573964, state: OK, uuid: GPU-be4ad00c-12a9-5585-9ce1-a7165a034cf5,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:17:00', resettable: true, serial: 0002903641495, state: OK, uuid: GPU-ad120d97-94e3-5b03-9650-85ec7563c241,
        vbios: 00.00.00.00.01}
    bootID: 86c51334-cf57-4265-8f27-14534abbfc96
    conditions:
    - {lastTransitionTime: '2026-12-25T17:30:31Z', message: the canary passed on 2 GPU(s); the load test passed on 2 GPU(s), observedGeneration: 1,
      reason: Completed, status: 'True', type: Succeeded}
    - {lastTransitionTime: '2026-12-25T17:30:28Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2026-12-25T17:30:28.841361Z'
    finishedAt: '2026-12-25T17:30:31.909563Z'
    message: the canary passed on 2 GPU(s); the load test passed on 2 GPU(s)
    mode: Enforce
    observedGeneration: 1
    phase: Succeeded
    policy: t614-1
    reason: Completed
    startedAt: '2026-12-25T17:30:28.841361Z'
    summary: Periodic load test
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: t614-1-n1-67a1d6}
  spec:
    gpus: []
    nodeName: t614-1-n1
    planned: {cause: Schedule, step: Test}
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:07:00', resettable: true, serial: 0001216496859, state: OK, uuid: GPU-488244db-f3a5-59d0-a1e7-c7b2fe81d982,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:17:00', resettable: true, serial: 0002815473931, state: OK, uuid: GPU-a7d0b90b-5992-5d73-8c39-9e47a6ad7ae5,
        vbios: 00.00.00.00.01}
    bootID: 38e6ff88-8f5d-4d31-b3f3-d07e752e13fe
    conditions:
    - {lastTransitionTime: '2026-12-25T17:30:35Z', message: 'Other (wrong-result) on 0000:17:00 appeared during the checks: The GPU gave wrong
        results in two runs: BF16 on SM 17 had 0x3f81 for 0x3f80 (1 wrong)', observedGeneration: 1, reason: Superseded, status: 'False', type: Succeeded}
    - {lastTransitionTime: '2026-12-25T17:30:33Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2026-12-25T17:30:33.922577Z'
    failedAt: '2026-12-25T17:30:35.786669Z'
    finishedAt: '2026-12-25T17:30:35.786669Z'
    message: 'Other (wrong-result) on 0000:17:00 appeared during the checks: The GPU gave wrong results in two runs: BF16 on SM 17 had 0x3f81
      for 0x3f80 (1 wrong)'
    mode: Enforce
    observedGeneration: 1
    phase: Cancelled
    policy: t614-1
    reason: Superseded
    startedAt: '2026-12-25T17:30:33.922577Z'
    summary: Periodic load test
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: t614-1-n1-6baa46}
  spec:
    gpus: []
    nodeName: t614-1-n1
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    admittedAt: '2026-12-25T17:30:36.746234Z'
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - architecture: Hopper
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2026-12-25T17:30:34.826766Z'
          powerLimitWatts: 700
          seconds: 180
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2026-12-25T17:30:34.826766Z'
        model: NVIDIA H100 (simulated)
        pci: 0000:07:00
        resettable: true
        serial: 0001216496859
        state: OK
        uuid: GPU-488244db-f3a5-59d0-a1e7-c7b2fe81d982
        vbios: 00.00.00.00.01
      - architecture: Hopper
        loadTest:
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: 'gave wrong results in two runs: BF16 on SM 17 had 0x3f81 for 0x3f80 (1 wrong)'
          outcome: WrongResult
          powerLimitWatts: 700
          seconds: 180
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2026-12-25T17:30:34.826766Z'
        model: NVIDIA H100 (simulated)
        pci: 0000:17:00
        resettable: true
        serial: 0002815473931
        state: OK
        uuid: GPU-a7d0b90b-5992-5d73-8c39-9e47a6ad7ae5
        vbios: 00.00.00.00.01
    bootID: 38e6ff88-8f5d-4d31-b3f3-d07e752e13fe
    conditions:
    - {lastTransitionTime: '2026-12-25T17:30:36Z', message: no reset or reboot is prescribed for it, observedGeneration: 1, reason: NoStepLeft,
      status: 'False', type: Succeeded}
    - {lastTransitionTime: '2026-12-25T17:30:36Z', message: 'no reset or reboot is prescribed for it. Then: `kubectl gpumend release t614-1-n1`',
      observedGeneration: 1, reason: Release, status: 'True', type: NeedsPerson}
    cordonedAt: '2026-12-25T17:30:36.746234Z'
    faults:
    - {bootID: 38e6ff88-8f5d-4d31-b3f3-d07e752e13fe, check: load-test, code: wrong-result, component: GPU, count: 1, firstSeen: '2026-12-25T17:30:34.827000Z',
      id: '0000:17:00/Other/wrong-result', kind: Other, message: 'The GPU gave wrong results in two runs: BF16 on SM 17 had 0x3f81 for 0x3f80
        (1 wrong)', pci: '0000:17:00', remedy: Quarantine, severity: Critical, source: Probe}
    finishedAt: '2026-12-25T17:30:36.746234Z'
    message: no reset or reboot is prescribed for it
    mode: Enforce
    observedGeneration: 1
    phase: Quarantined
    policy: t614-1
    reason: NoStepLeft
    rung: Quarantine
    scope:
      gpus: ['0000:17:00']
      wholeNode: false
    startedAt: '2026-12-25T17:30:36.746234Z'
    steps:
    - finishedAt: '2026-12-25T17:30:36.746234Z'
      gpus: ['0000:17:00']
      message: no reset or reboot is prescribed for it
      outcome: Succeeded
      rung: Quarantine
      startedAt: '2026-12-25T17:30:36.746234Z'
    summary: Other (wrong-result) on 0000:17:00
    waiting: {message: 'no reset or reboot is prescribed for it. Then: `kubectl gpumend release t614-1-n1`', needsPerson: true, reason: Release,
      since: '2026-12-25T17:30:36.746234Z', summary: no reset or reboot is prescribed for it}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: t614-1-n2-52a0e7}
  spec:
    gpus: []
    nodeName: t614-1-n2
    planned: {cause: Maintenance, maintenance: kernel, maintenanceUID: 1bde578c-13ae-429c-a9e6-3c172d5e1e8b, step: RebootNode}
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:07:00', resettable: true, serial: 0000712796680, state: OK, uuid: GPU-2a7c6a08-e081-5f88-b31c-a37c59f35d0d,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, model: NVIDIA H100 (simulated), pci: '0000:17:00', resettable: true, serial: 0000501904919, state: OK, uuid: GPU-1dea7617-16f5-5581-95dd-67d410694f74,
        vbios: 00.00.00.00.01}
    bootID: 4d88dac8-66bf-4721-a93f-936395891e92
    conditions:
    - {lastTransitionTime: '2026-12-25T17:30:46Z', message: 'the node is paused: looking (sandbox-admin, 2026-12-25 17:30 UTC, until 2026-12-25
        19:30:55 UTC)', observedGeneration: 1, reason: Paused, status: Unknown, type: Succeeded}
    - {lastTransitionTime: '2026-12-25T17:30:46Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2026-12-25T17:30:46.388829Z'
    mode: Enforce
    observedGeneration: 1
    phase: Waiting
    plan: [RebootNode]
    policy: t614-1
    rung: RebootNode
    scope:
      gpus: []
      wholeNode: true
    startedAt: '2026-12-25T17:30:46.388829Z'
    summary: 'Maintenance: RebootNode (kernel update)'
    waiting: {message: 'the node is paused: looking (sandbox-admin, 2026-12-25 17:30 UTC, until 2026-12-25 19:30:55 UTC)', needsPerson: false,
      reason: Paused, since: '2026-12-25T17:30:55.385708Z', until: '2026-12-25T19:30:55.057533Z'}
