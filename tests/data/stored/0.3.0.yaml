# Written by 0.3.0 in the sandbox. Never edit.
holds: ['{"remediation":"gpu-7-8d43f1","inService":true,"labels":{"nvidia.com/gpu-driver-upgrade.skip":{"set":"true"},"remediation.medik8s.io/exclude-from-remediation":{"set":"true"}},"annotations":{"cluster-autoscaler.kubernetes.io/scale-down-disabled":{"set":"true"},"karpenter.sh/do-not-disrupt":{"set":"true"}}}',
  '{"remediation":"gpu-7-8d43f1","labels":{"nvidia.com/gpu-driver-upgrade.skip":{"set":"true"},"remediation.medik8s.io/exclude-from-remediation":{"set":"true"}},"annotations":{"cluster-autoscaler.kubernetes.io/scale-down-disabled":{"set":"true"},"karpenter.sh/do-not-disrupt":{"set":"true"},"nodeset.slinky.slurm.net/node-cordon-reason":{"set":"gpumend:
    Lost (Xid 79) on 0000:07:00"}}}', '{"remediation":"gpu-15-7ccb6a","inService":true,"labels":{"nvidia.com/gpu-driver-upgrade.skip":{"set":"true"},"remediation.medik8s.io/exclude-from-remediation":{"set":"true"}},"annotations":{"cluster-autoscaler.kubernetes.io/scale-down-disabled":{"set":"true"},"karpenter.sh/do-not-disrupt":{"set":"true"}},"monitors":{"nvidia.com/gpu.deploy.dra-driver":{"was":"true","set":"false"}}}',
  '{"remediation":"gpu-15-7ccb6a","inService":true,"tried":"ResetGPU","labels":{"nvidia.com/gpu-driver-upgrade.skip":{"set":"true"},"remediation.medik8s.io/exclude-from-remediation":{"set":"true"}},"annotations":{"cluster-autoscaler.kubernetes.io/scale-down-disabled":{"set":"true"},"karpenter.sh/do-not-disrupt":{"set":"true"}}}',
  '{"remediation":"gpu-15-7ccb6a","tried":"ResetGPU","labels":{"nvidia.com/gpu-driver-upgrade.skip":{"set":"true"},"remediation.medik8s.io/exclude-from-remediation":{"set":"true"}},"annotations":{"cluster-autoscaler.kubernetes.io/scale-down-disabled":{"set":"true"},"karpenter.sh/do-not-disrupt":{"set":"true"},"nodeset.slinky.slurm.net/node-cordon-reason":{"set":"gpumend:
    MemoryError (Xid 64) on 0000:37:00"}}}', '{"remediation":"gpu-15-7ccb6a","tried":"Quarantine","annotations":{"nodeset.slinky.slurm.net/node-cordon-reason":{"set":"gpumend:
    MemoryError (Xid 64) on 0000:37:00"}}}', '{"remediation":"gpu-15-7ccb6a"}']
heldGpus: ['{"pci":"0000:07:00","uuid":"GPU-d0cb04d7-a0a6-52ea-ba86-a359f28cf67d","remediation":"gpu-7-8d43f1"}', '{"pci":"0000:37:00","uuid":"GPU-106c6d44-5c37-549c-ba65-55d2f7f7caaa","remediation":"gpu-15-7ccb6a","quarantined":true}']
objects:
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: train-1-node-1}
  spec:
    queries:
      981f696a-0abf-434b-bbae-0498a717eab5:
        id: ''
        jobWorks: true
        pods:
        - {name: train-1-3-1-9jmnd, namespace: training, uid: 478c2c82-6a78-4aa1-a7fb-46046b79ee35}
        stuckAfter: 4s
      981f696a-0abf-434b-bbae-0498a717eab5.stacks:
        askedAt: '2027-01-04T15:49:46.375071Z'
        id: 1fd0b5b5f186
        pods:
        - name: train-1-3-1-9jmnd
          namespace: training
          stacksOf: [4]
          uid: 478c2c82-6a78-4aa1-a7fb-46046b79ee35
      d13d2e4f-623a-4459-a120-2974b7b4ad79:
        askedAt: '2027-01-04T15:48:43.203955Z'
        final: true
        id: 1a2e1637c43
        pods:
        - {name: train-1-2-0-f8rgd, namespace: training, uid: ca78b55c-dff1-453c-af37-9ae53be5dc9c}
      d13d2e4f-623a-4459-a120-2974b7b4ad79.nccl:
        askNccl: true
        id: '2027-01-04T15:48:44.531317Z'
        pods:
        - {name: train-1-2-0-f8rgd, namespace: training, uid: ca78b55c-dff1-453c-af37-9ae53be5dc9c}
  status:
    activity:
      981f696a-0abf-434b-bbae-0498a717eab5.stacks:
        id: 1fd0b5b5f186
        pods:
        - gpus:
          - {pci: '0000:17:00', use: Stuck, watchedSeconds: 348, workedSecondsAgo: 5}
          processes:
          - gpus: ['0000:17:00']
            name: python3
            pid: 4
            rank: 1
            state: R (running)
          stacks:
          - others: []
            pid: 4
            stack:
              frames: ['/app/train.py:212 in step', '/app/train.py:240 in <module>']
              libraryFrames: []
              place: train.py:212
          uid: 478c2c82-6a78-4aa1-a7fb-46046b79ee35
          watched: true
      d13d2e4f-623a-4459-a120-2974b7b4ad79:
        id: 1a2e1637c43
        pods:
        - gpus:
          - {pci: '0000:17:00', use: Stuck, watchedSeconds: 285, workedSecondsAgo: 11}
          processes:
          - gpus: ['0000:17:00']
            name: python3
            pid: 4
            rank: 1
            state: R (running)
          uid: ca78b55c-dff1-453c-af37-9ae53be5dc9c
          watched: true
      d13d2e4f-623a-4459-a120-2974b7b4ad79.nccl:
        id: '2027-01-04T15:48:44.531317Z'
        nccl:
          problem: no process of the pod listens on NCCL's status port
          suspects: []
        pods:
        - gpus:
          - {pci: '0000:17:00', use: Stuck, watchedSeconds: 286, workedSecondsAgo: 12}
          processes:
          - gpus: ['0000:17:00']
            name: python3
            pid: 4
            rank: 1
            state: R (running)
          uid: ca78b55c-dff1-453c-af37-9ae53be5dc9c
          watched: true
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck, Stalls, Servers, LoadTest]
      simulated: true
      version: 0.3.0
    bootID: 2b2b315c-cf15-4a8b-95f6-0ee9cf9fc91d
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {message: the node has no RDMA port that jobs use, name: rdma, state: NotApplicable}
    - {hasRun: true, name: slowdown, state: OK}
    - {message: Fabric Manager has not been seen on this node, name: fabric-manager, state: NotApplicable}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {message: no GPU has a link to a switch, name: switch-links, state: NotApplicable}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    - {hasRun: true, name: load-test, state: OK}
    conditions:
    - {lastTransitionTime: '2027-01-04T15:43:58Z', message: no GPU fault, reason: NoFault, status: 'True', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults:
    - bootID: 2b2b315c-cf15-4a8b-95f6-0ee9cf9fc91d
      check: nvml
      component: GPU
      count: 1
      evidence: ['utilization 100%, memory activity 0%, power 129 W, processes 1', 'fp16_util 0%, fp32_util 0%, fp64_util 0%, any_tensor_util 0%, graphics_util
          100%, sm_util 12.12115%, integer_util 1.13145%, dram_bw_util 0.0004%']
      firstSeen: '2027-01-04T15:49:42.408000Z'
      id: 0000:17:00/StuckUtilization
      kind: StuckUtilization
      message: The GPU has been at full utilization for over 3s with no arithmetic, no memory traffic and no kernel ending
      pci: 0000:17:00
      remedy: RestartWorkload
      severity: Critical
      source: Probe
    gpuCount: 2
    gpus:
    - architecture: Hopper
      minor: 0
      model: NVIDIA H100 (simulated)
      pci: 0000:07:00
      pods: [neighbours/train-1-node-1-75c79f7964-6l5fj]
      resettable: true
      serial: '0001440643647'
      state: OK
      uuid: GPU-55de7a3f-50ac-5b2f-86be-a723a8d299b5
      vbios: 00.00.00.00.01
    - architecture: Hopper
      minor: 1
      model: NVIDIA H100 (simulated)
      pci: 0000:17:00
      pods: [training/train-1-3-1-9jmnd]
      resettable: true
      serial: 0003199647844
      state: Faulty
      uuid: GPU-beb6c064-70fd-56df-af67-0148ed26365f
      vbios: 00.00.00.00.01
    logPosition: 0
    rdmaPortCount: 0
    stalls:
      478c2c82-6a78-4aa1-a7fb-46046b79ee35:
        pod: training/train-1-3-1-9jmnd
        quietSince: '2027-01-04T15:49:42.920000Z'
        ranks:
        - {gpu: '0000:17:00', pid: 4, rank: 1, spins: true, stackDigest: b3cd6c4de106, state: Waiting, worldSize: 3}
        since: '2027-01-04T15:49:41.402000Z'
        stuckGpus: ['0000:17:00']
        unchangedSince: '2027-01-04T15:49:42.920000Z'
        worked: true
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: nvl-2}
  spec:
    fence:
      faults:
      - {firstSeen: '2027-01-04T15:50:04.681000Z', id: node/LinkError/switch-links-down}
      id: 6061d965-4584-4f9b-8260-01dd9ddbe160-44930
    order:
      action: Verify
      bootID: fc39d7f6-57bd-424a-9634-0bc7393056fd
      checks: [kernel-log]
      gpus: ['0000:17:00']
      id: verify-b39d3855-1a2e1655fe2-fc39d7f6
      load:
        seconds: 60
        usualSpeeds:
          NVIDIA GB200 (simulated): {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
      reason: ''
    topology: {nvidia.com/gpu.clique: nvl72-a}
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck, Stalls, Servers, LoadTest]
      simulated: true
      version: 0.3.0
    bootID: fc39d7f6-57bd-424a-9634-0bc7393056fd
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {message: the node has no RDMA port that jobs use, name: rdma, state: NotApplicable}
    - {hasRun: true, name: slowdown, state: OK}
    - {message: Fabric Manager has not been seen on this node, name: fabric-manager, state: NotApplicable}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {hasRun: true, name: switch-links, state: OK}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    - {hasRun: true, name: load-test, state: OK}
    conditions:
    - {lastTransitionTime: '2027-01-04T15:50:28Z', message: 'LinkError (Xid 145) on 0000:07:00', reason: LinkError, status: 'False', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults:
    - bootID: fc39d7f6-57bd-424a-9634-0bc7393056fd
      check: kernel-log
      component: GPU
      count: 1
      evidence: ['NVRM: Xid (PCI:0000:07:00): 145, pid=4127, name=python3, RLW_SRC_TRACK Fatal XC1 i0 Link 14 (0x00000004 0x00000008 0x00000000 0x00000000
          0x00000000 0x00000000)']
      firstSeen: '2027-01-04T15:50:28.133000Z'
      id: 0000:07:00/LinkError/145
      kind: LinkError
      message: 'Xid 145: NVLink error in the RLW unit, marked fatal'
      pci: 0000:07:00
      process: python3
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
      xid: 145
    gpuCount: 2
    gpus:
    - architecture: Blackwell
      fabricExpected: true
      fabricReady: true
      minor: 0
      model: NVIDIA GB200 (simulated)
      nvlinks: 18
      nvlinksExpected: 18
      pci: 0000:07:00
      pods: [team/nvl-2-58b86c8ccd-52xbb]
      resettable: true
      serial: 0000358399974
      state: Faulty
      uuid: GPU-155cbfe6-ccea-5082-8cfb-8a51719fcdfd
      vbios: 00.00.00.00.01
    - {architecture: Blackwell, fabricExpected: true, fabricReady: true, minor: 1, model: NVIDIA GB200 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:17:00',
      resettable: true, serial: 0003788898848, state: OK, uuid: GPU-e1d60220-bfe8-5a40-8880-7d379675f2f3, vbios: 00.00.00.00.01}
    logPosition: 14
    order: {action: Verify, bootID: fc39d7f6-57bd-424a-9634-0bc7393056fd, id: verify-b39d3855-1a2e1655fe2-fc39d7f6, message: 'the load test gave way: a
        GPU is in use by team/nvl-2-58b86c8ccd-52xbb', reason: WorkloadPresent, state: Inconclusive, time: '2027-01-04T15:50:48.097300Z'}
    rdmaPortCount: 0
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: server-0}
  spec:
    queries:
      replicas-99fa6010-c8d4-4d81-8017-0214e6e1f28b.9d6dacb3412b:
        askedAt: '2027-01-04T15:44:15.070017Z'
        final: true
        id: 1a2e15f64de
        pods:
        - {name: server-0-795b85657d-958qd, namespace: serving, uid: ce920c43-5093-49d8-bd74-1e71394a23bd}
        serverHangs: true
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck, Stalls, Servers, LoadTest]
      simulated: true
      version: 0.3.0
    bootID: 4757bc12-ee7a-464b-b082-24349730e805
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {message: the node has no RDMA port that jobs use, name: rdma, state: NotApplicable}
    - {hasRun: true, name: slowdown, state: OK}
    - {message: Fabric Manager has not been seen on this node, name: fabric-manager, state: NotApplicable}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {message: no GPU has a link to a switch, name: switch-links, state: NotApplicable}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    - {hasRun: true, name: load-test, state: OK}
    conditions:
    - {lastTransitionTime: '2027-01-04T15:43:58Z', message: no GPU fault, reason: NoFault, status: 'True', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults: []
    gpuCount: 2
    gpus:
    - architecture: Hopper
      minor: 0
      model: NVIDIA H100 (simulated)
      pci: 0000:07:00
      pods: [neighbours/server-0-795b85657d-dqfmm]
      resettable: true
      serial: 0003159274666
      state: OK
      uuid: GPU-bc4eb4aa-b0f1-5c1b-8b00-559e2d5453dd
      vbios: 00.00.00.00.01
    - architecture: Hopper
      minor: 1
      model: NVIDIA H100 (simulated)
      pci: 0000:17:00
      pods: [serving/server-0-795b85657d-958qd]
      resettable: true
      serial: '0000307266016'
      state: OK
      uuid: GPU-125081e0-9e54-5162-b1ce-d318f6ac01bd
      vbios: 00.00.00.00.01
    logPosition: 0
    rdmaPortCount: 0
    stalls:
      ce920c43-5093-49d8-bd74-1e71394a23bd:
        idle: true
        pod: serving/server-0-795b85657d-958qd
        quietSince: '2027-01-04T15:44:09.606000Z'
        ranks:
        - {gpu: '0000:17:00', pid: 4, stackDigest: b474562bed47, state: Still}
        server: {kind: vLLM, port: 8000, requests: 3, since: '2027-01-04T15:44:09.102000Z'}
        since: '2027-01-04T15:44:08.096000Z'
        stuckGpus: []
        unchangedSince: '2027-01-04T15:44:09.606000Z'
        worked: true
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: train-0-node-1}
  spec:
    queries: {}
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck, Stalls, Servers, LoadTest]
      simulated: true
      version: 0.3.0
    bootID: 4f52c023-a605-40ad-9784-c5167b53415d
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {message: the node has no RDMA port that jobs use, name: rdma, state: NotApplicable}
    - {hasRun: true, name: slowdown, state: OK}
    - {message: Fabric Manager has not been seen on this node, name: fabric-manager, state: NotApplicable}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {message: no GPU has a link to a switch, name: switch-links, state: NotApplicable}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    - {hasRun: true, name: load-test, state: OK}
    conditions:
    - {lastTransitionTime: '2027-01-04T15:43:58Z', message: no GPU fault, reason: NoFault, status: 'True', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults: []
    gpuCount: 2
    gpus:
    - architecture: Hopper
      minor: 0
      model: NVIDIA H100 (simulated)
      pci: 0000:07:00
      pods: [neighbours/train-0-node-1-865656b95d-qpqxm]
      resettable: true
      serial: 0001088699489
      state: OK
      uuid: GPU-40e43c61-14df-5580-9855-e96edd5220f5
      vbios: 00.00.00.00.01
    - architecture: Hopper
      minor: 1
      model: NVIDIA H100 (simulated)
      pci: 0000:17:00
      pods: [training/train-0-0-vxm54]
      resettable: true
      serial: 0003753484872
      state: OK
      uuid: GPU-dfb9a248-2951-506d-9a80-672c4d869e68
      vbios: 00.00.00.00.01
    logPosition: 0
    rdmaPortCount: 0
    stalls:
      9175a7ae-08d7-427a-9b5e-9f04fc5806f1:
        pod: training/train-0-0-vxm54
        quietSince: '2027-01-04T15:45:00.947000Z'
        ranks:
        - {call: barrier, gpu: '0000:17:00', pid: 4, rank: 0, stackDigest: 2e48cd9be3dd, state: Waiting, waitsIn: Collective, worldSize: 3}
        since: '2027-01-04T15:44:59.445000Z'
        stuckGpus: []
        unchangedSince: '2027-01-04T15:45:00.947000Z'
        worked: true
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: net-1}
  spec:
    topology: {fabric.topograph.run/tier-0: leaf-1}
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck, Stalls, Servers, LoadTest]
      simulated: true
      version: 0.3.0
    bootID: b55e5091-41d7-410a-88d3-52ab4919a719
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {message: the node has no RDMA port that jobs use, name: rdma, state: NotApplicable}
    - {hasRun: true, name: slowdown, state: OK}
    - {message: Fabric Manager has not been seen on this node, name: fabric-manager, state: NotApplicable}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {message: no GPU has a link to a switch, name: switch-links, state: NotApplicable}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    - {hasRun: true, name: load-test, state: OK}
    conditions:
    - {lastTransitionTime: '2027-01-04T15:43:59Z', message: no GPU fault, reason: NoFault, status: 'True', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults: []
    gpuCount: 2
    gpus:
    - {architecture: Hopper, minor: 0, model: NVIDIA H100 (simulated), pci: '0000:07:00', resettable: true, serial: 0003435581152, state: OK, uuid: GPU-ccc6cee0-91cf-5a15-a6c7-11c1c975f4a0,
      vbios: 00.00.00.00.01}
    - {architecture: Hopper, minor: 1, model: NVIDIA H100 (simulated), pci: '0000:17:00', resettable: true, serial: 0003153400953, state: OK, uuid: GPU-bbf51479-3088-58aa-ab22-6ef3d247ce22,
      vbios: 00.00.00.00.01}
    logPosition: 0
    rdmaPortCount: 0
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: gpu-16}
  spec:
    order:
      action: Verify
      bootID: 669a2d59-91e0-44b8-960f-9e566b58b238
      checks: [nvml]
      gpus: []
      id: verify-d63b8008-1a2e1601621-669a2d59
      newBaseline: true
      reason: ''
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck, Stalls, Servers, LoadTest]
      simulated: true
      version: 0.3.0
    bootID: 669a2d59-91e0-44b8-960f-9e566b58b238
    checks:
    - {name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {name: rdma, state: OK}
    - {hasRun: true, name: slowdown, state: OK}
    - {name: fabric-manager, state: OK}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {hasRun: true, name: switch-links, state: OK}
    - {name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    - {hasRun: true, name: load-test, state: OK}
    conditions:
    - {lastTransitionTime: '2027-01-04T15:45:00Z', message: no GPU fault, reason: NoFault, status: 'True', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults: []
    gpuCount: 2
    gpus:
    - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 0, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:07:00',
      resettable: true, serial: 0003214961632, state: OK, uuid: GPU-bfa06be0-d1ca-54ae-aa29-822b5b0e053b, vbios: 00.00.00.00.01}
    - architecture: Hopper
      fabricExpected: true
      fabricReady: true
      minor: 1
      model: NVIDIA H100 (simulated)
      nvlinks: 18
      nvlinksExpected: 18
      pci: 0000:17:00
      pods: [team/gpu-app-4-777fcb7d99-cvjk7]
      resettable: true
      serial: 0002847772960
      state: OK
      uuid: GPU-a9bd9120-ab1c-5a0e-80e4-3479c042e21d
      vbios: 00.00.00.00.01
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
  kind: GpuHealth
  metadata: {name: nvl-3}
  spec:
    topology: {nvidia.com/gpu.clique: nvl72-a}
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck, Stalls, Servers, LoadTest]
      simulated: true
      version: 0.3.0
    bootID: fe9de09a-242a-4c92-b484-07db7b47a15a
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {message: the node has no RDMA port that jobs use, name: rdma, state: NotApplicable}
    - {hasRun: true, name: slowdown, state: OK}
    - {message: Fabric Manager has not been seen on this node, name: fabric-manager, state: NotApplicable}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {hasRun: true, name: switch-links, state: OK}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    - {hasRun: true, name: load-test, state: OK}
    conditions:
    - {lastTransitionTime: '2027-01-04T15:44:04Z', message: LinkError (switch-links-down), reason: LinkError, status: 'False', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults:
    - {bootID: fe9de09a-242a-4c92-b484-07db7b47a15a, check: switch-links, code: switch-links-down, component: NVSwitch, count: 1, firstSeen: '2027-01-04T15:44:03.803000Z',
      id: node/LinkError/switch-links-down, kind: LinkError, mayBeShared: true, message: 'Every GPU has lost NVLinks to the switch: 16 of 18 are up', remedy: WaitForRecovery,
      severity: Degraded, source: Probe, then: RebootNode}
    gpuCount: 2
    gpus:
    - architecture: Blackwell
      fabricExpected: true
      fabricReady: true
      minor: 0
      model: NVIDIA GB200 (simulated)
      nvlinks: 16
      nvlinksExpected: 18
      pci: 0000:07:00
      pods: [team/nvl-3-9686f7bb-44lnb]
      resettable: true
      serial: '0000705503506'
      state: OK
      uuid: GPU-2a0d2112-1a9a-598d-a470-66420c7ca459
      vbios: 00.00.00.00.01
    - {architecture: Blackwell, fabricExpected: true, fabricReady: true, minor: 1, model: NVIDIA GB200 (simulated), nvlinks: 16, nvlinksExpected: 18, pci: '0000:17:00',
      resettable: true, serial: 0004148273542, state: OK, uuid: GPU-f741a186-9b24-56e8-a515-9eff3e921cbf, vbios: 00.00.00.00.01}
    logPosition: 0
    rdmaPortCount: 0
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: gpu-17}
  spec:
    fence:
      faults:
      - {firstSeen: '2027-01-04T15:47:41.593000Z', id: '0000:07:00/GspTimeout/119'}
      id: d050017e-49b3-4b3c-982b-9c1ffeaba8be-27876
    order:
      action: Verify
      bootID: 8d636420-8064-4b61-af11-26aa15d2cda4
      checks: [slowdown]
      gpus: ['0000:07:00']
      id: verify-a704aaee-1a2e1631045-8d636420
      reason: ''
      vouched: true
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck, Stalls, Servers, LoadTest]
      simulated: true
      version: 0.3.0
    bootID: 8d636420-8064-4b61-af11-26aa15d2cda4
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {hasRun: true, name: rdma, state: OK}
    - {hasRun: true, name: slowdown, state: OK}
    - {hasRun: true, name: fabric-manager, state: OK}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {hasRun: true, name: switch-links, state: OK}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    - {hasRun: true, name: load-test, state: OK}
    conditions:
    - {lastTransitionTime: '2027-01-04T15:47:54Z', message: 'Slowdown (power-brake) on 0000:07:00', reason: Slowdown, status: 'False', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults: []
    gpuCount: 2
    gpus:
    - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 0, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:07:00',
      resettable: true, serial: 0000604168567, state: OK, uuid: GPU-2402e177-8312-511d-8cb5-b7796ab207f8, vbios: 00.00.00.00.01}
    - architecture: Hopper
      fabricExpected: true
      fabricReady: true
      minor: 1
      model: NVIDIA H100 (simulated)
      nvlinks: 18
      nvlinksExpected: 18
      pci: 0000:17:00
      pods: [team/gpu-app-1-57b84cb746-bp6xb]
      resettable: true
      serial: 0003408461869
      state: OK
      uuid: GPU-cb29002d-6534-5027-82a5-7b92874612f2
      vbios: 00.00.00.00.01
    logPosition: 15
    order: {action: Verify, bootID: 8d636420-8064-4b61-af11-26aa15d2cda4, id: verify-d050017e-1a2e1629edf-8d636420, message: the canary passed on 1 GPU(s),
      state: Succeeded, time: '2027-01-04T15:47:47.098309Z'}
    rdmaPortCount: 2
    rdmaPorts:
    - bestRateGbps: 400
      counters: {link_downed: 1, symbol_error: 0}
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
  kind: GpuHealth
  metadata: {name: gpu-33}
  spec:
    fence:
      faults: []
      id: 35ad1cbe-bad1-4e96-9b2a-2944a28c7c7f-18897
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck, Stalls, Servers, LoadTest]
      simulated: true
      version: 0.3.0
    bootID: 9c54e67a-5d5d-46fb-9559-f680fb17a2f8
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {hasRun: true, name: rdma, state: OK}
    - {hasRun: true, name: slowdown, state: OK}
    - {hasRun: true, name: fabric-manager, state: OK}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {hasRun: true, name: switch-links, state: OK}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    - {hasRun: true, name: load-test, state: OK}
    conditions:
    - {lastTransitionTime: '2027-01-04T15:43:53Z', message: 'Maintenance: RebootNode', observedGeneration: 1, reason: InMaintenance, status: 'True', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults:
    - bootID: 9c54e67a-5d5d-46fb-9559-f680fb17a2f8
      check: kernel-log
      component: GPU
      count: 1
      evidence: ['NVRM: Xid (PCI:0000:17:00): 119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function
          76 (GSP_RM_CONTROL) (0x20802a08 0x18).']
      firstSeen: '2027-01-04T13:46:33.478000Z'
      id: 0000:17:00/GspTimeout/119
      kind: GspTimeout
      message: 'Xid 119: The GPU''s system processor (GSP) did not answer the driver'
      pci: 0000:17:00
      process: nv-hostengine
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
      stale: true
      xid: 119
    gpuCount: 2
    gpus:
    - architecture: Hopper
      fabricExpected: true
      fabricReady: true
      minor: 0
      model: NVIDIA H100 (simulated)
      nvlinks: 18
      nvlinksExpected: 18
      pci: 0000:07:00
      pods: [team/gpu-app-1-57b84cb746-55x2k]
      resettable: true
      serial: 0002330308206
      state: OK
      uuid: GPU-8ae5ae6e-087b-5c6c-a735-a06be10afe3e
      vbios: 00.00.00.00.01
    - architecture: Hopper
      fabricExpected: true
      fabricReady: true
      minor: 1
      model: NVIDIA H100 (simulated)
      nvlinks: 18
      nvlinksExpected: 18
      pci: 0000:17:00
      pods: [team/gpu-app-5-dcd8558-mxlqr]
      resettable: true
      serial: 0001503762685
      state: OK
      uuid: GPU-59a198fd-ef9b-5ff2-a68f-fb9260f0ce39
      vbios: 00.00.00.00.01
    logPosition: 1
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
  kind: GpuHealth
  metadata: {name: gpu-46}
  spec:
    order:
      action: RebootNode
      bootID: 143a54ce-298e-49f3-b503-cbf7d793337b
      expires: '2027-01-04T16:14:09.015437Z'
      gpus: []
      id: rebootnode-a271d7e7-1a2e15f4d37
      reason: Lost (Xid 79) on 0000:07:00, GpuRemediation gpu-46-1b036f
      sparedPods: [0bba8778-cc94-4371-9ea3-84ecdcb67491, 27f2674c-9709-4695-9ac1-ed38cf04d6c9]
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck, Stalls, Servers, LoadTest]
      simulated: true
      version: 0.3.0
    bootID: 143a54ce-298e-49f3-b503-cbf7d793337b
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {hasRun: true, name: rdma, state: OK}
    - {hasRun: true, name: slowdown, state: OK}
    - {hasRun: true, name: fabric-manager, state: OK}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {hasRun: true, name: switch-links, state: OK}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    - {hasRun: true, name: load-test, state: OK}
    conditions:
    - {lastTransitionTime: '2027-01-04T15:44:04Z', message: 'Lost (Xid 79) on 0000:07:00', reason: Lost, status: 'False', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults:
    - bootID: 143a54ce-298e-49f3-b503-cbf7d793337b
      check: kernel-log
      component: GPU
      count: 1
      evidence: ['NVRM: Xid (PCI:0000:07:00): 79, GPU has fallen off the bus.']
      firstSeen: '2027-01-04T15:44:04.847000Z'
      id: 0000:07:00/Lost/79
      kind: Lost
      message: 'Xid 79: The GPU has fallen off the bus'
      pci: 0000:07:00
      remedy: RebootNode
      severity: Critical
      source: KernelLog
      xid: 79
    - {bootID: 143a54ce-298e-49f3-b503-cbf7d793337b, check: nvml, code: unreachable, component: GPU, count: 1, firstSeen: '2027-01-04T15:44:04.957000Z',
      id: '0000:07:00/Lost/unreachable', kind: Lost, message: 'The driver cannot reach the GPU: GPU is lost', pci: '0000:07:00', remedy: RebootNode, severity: Critical,
      source: Probe}
    gpuCount: 2
    gpus:
    - {architecture: Hopper, fabricExpected: true, minor: 0, model: NVIDIA H100 (simulated), notResettableBecause: it is off the bus, nvlinksExpected: 18,
      pci: '0000:07:00', resettable: false, serial: 0003793950175, state: Faulty, uuid: GPU-e22315df-b498-53c2-ac9f-ee3a9ca94179, vbios: 00.00.00.00.01}
    - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 1, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:17:00',
      resettable: true, serial: 0003548167555, state: OK, uuid: GPU-d37cbd83-22b8-5266-8a61-f5bf0ad3f1e3, vbios: 00.00.00.00.01}
    logPosition: 1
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
  kind: GpuHealth
  metadata: {name: gpu-6}
  spec:
    fence:
      faults:
      - {firstSeen: '2027-01-04T15:49:20.274000Z', id: '0000:07:00/GspTimeout/119'}
      id: fb08bd47-4783-4427-a9a1-2c2388b77ac8-38872
    letGo: the node is held for a person
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      features: [SharedVerdict, Activity, VerifyByCheck, Stalls, Servers, LoadTest]
      simulated: true
      version: 0.3.0
    bootID: 2dd6a569-494d-432c-8168-fa03ade41a08
    checks:
    - {hasRun: true, name: kernel-log, state: OK}
    - {hasRun: true, name: nvml, state: OK}
    - {hasRun: true, name: rdma, state: OK}
    - {hasRun: true, name: slowdown, state: OK}
    - {hasRun: true, name: fabric-manager, state: OK}
    - {message: no GPU reports the health of a fabric, name: fabric-health, state: NotApplicable}
    - {hasRun: true, name: switch-links, state: OK}
    - {hasRun: true, name: pcie-width, state: OK}
    - {message: no GPU reports error counters, name: error-rates, state: NotApplicable}
    - {message: no GPU reports a temperature and its limit, name: temperature, state: NotApplicable}
    - {hasRun: true, name: load-test, state: OK}
    conditions:
    - {lastTransitionTime: '2027-01-04T15:49:37Z', message: no GPU fault, reason: NoFault, status: 'True', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults: []
    gpuCount: 2
    gpus:
    - architecture: Hopper
      fabricExpected: true
      fabricReady: true
      loadTest:
        bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
        formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
        message: gave exact results
        outcome: Passed
        passedAt: '2027-01-04T15:49:34.502313Z'
        powerLimitWatts: 700
        seconds: 60
        speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
        time: '2027-01-04T15:49:34.502313Z'
      minor: 0
      model: NVIDIA H100 (simulated)
      nvlinks: 18
      nvlinksExpected: 18
      pci: 0000:07:00
      resettable: true
      serial: 0002003948366
      state: OK
      uuid: GPU-7771d34e-5687-508d-9acc-096efaf7ae9c
      vbios: 00.00.00.00.01
    - architecture: Hopper
      fabricExpected: true
      fabricReady: true
      loadTest:
        bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
        formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
        message: gave exact results
        outcome: Passed
        passedAt: '2027-01-04T15:48:47.624875Z'
        powerLimitWatts: 700
        seconds: 60
        speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
        time: '2027-01-04T15:48:47.624875Z'
      minor: 1
      model: NVIDIA H100 (simulated)
      nvlinks: 18
      nvlinksExpected: 18
      pci: 0000:17:00
      resettable: true
      serial: 0002045086667
      state: OK
      uuid: GPU-79e58bcb-8dec-5602-a86b-a9ec08a170b4
      vbios: 00.00.00.00.01
    logPosition: 4
    order: {action: Verify, bootID: 2dd6a569-494d-432c-8168-fa03ade41a08, id: verify-fb08bd47-1a2e1643d87-2dd6a569, message: the canary passed on 1 GPU(s);
        the load test passed on 1 GPU(s), state: Succeeded, time: '2027-01-04T15:49:34.502980Z'}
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
  kind: GpuJobIncident
  metadata: {name: serve-6bd04a, namespace: team}
  spec:
    workload: {apiVersion: apps/v1, kind: Deployment, name: serve, uid: f0e26cae-71e1-4dbc-ab81-9381d4b0cab9}
  status:
    conditions:
    - {lastTransitionTime: '2027-01-04T16:46:52Z', message: the server no longer hangs, observedGeneration: 1, reason: Ended, status: 'True', type: Resolved}
    - {lastTransitionTime: '2027-01-04T16:46:32Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    ending: Recovered
    expiresAt: '2027-02-03T16:46:52.392857Z'
    faults: []
    finishedAt: '2027-01-04T16:46:52.392857Z'
    gpusByNode: {gpu-6: 1}
    hungSince: '2027-01-04T16:46:27.270000Z'
    jobKey: replicas-c3101649-ec3a-4780-9b2b-6c381b15a82c
    members: {gpus: 1, nodes: 1, pods: 1, ranks: 1, stuckGpus: 0, stuckPods: 1}
    message: the server no longer hangs
    mode: Observe
    observedGeneration: 1
    phase: Ended
    podUID: 9ad373cf-e8d5-4e98-97ef-98d2bf31a274
    proven: true
    reason: Hung
    selector: pod-template-hash=6694c47cf5
    server: {kind: vLLM, port: 8000, requests: 3, since: '2027-01-04T16:46:27.269000Z'}
    stacks:
    - count: 1
      node: gpu-6
      pid: 4
      pod: serve-6694c47cf5-r9d6n
      stack:
        frames: ['/app/engine.py:131 in step', '/app/serve.py:58 in <module>']
        libraryFrames: []
        place: engine.py:131
      stackDigest: b474562bed47
      state: Still
    stalledSince: '2027-01-04T16:46:27.269000Z'
    startedAt: '2027-01-04T16:46:32.381657Z'
    summary: the vLLM server on port 8000 has served nothing, while 3 requests wait; pod serve-6694c47cf5-r9d6n on gpu-6 is at engine.py:131
    suspects:
    - evidence: NotWaiting
      gpu: 0000:07:00
      node: gpu-6
      nodeCleared: true
      place: engine.py:131
      pod: serve-6694c47cf5-r9d6n
      podUID: 9ad373cf-e8d5-4e98-97ef-98d2bf31a274
      process:
        gpus: ['0000:07:00']
        kernelStack: [futex_wait, do_syscall_64]
        name: python3
        pid: 4
        state: S (sleeping)
        waitChannel: futex_wait
      reason: its process is at engine.py:131
    verdict: Hung
    wouldRestart: {at: '2027-01-04T16:46:37.382266Z', policy: default}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuJobIncident
  metadata: {name: train-716ec0, namespace: team}
  spec:
    workload: {apiVersion: batch/v1, kind: Job, name: train, uid: 139400e2-1628-4823-993a-b4082158875d}
  status:
    conditions:
    - {lastTransitionTime: '2027-01-04T16:47:17Z', message: its old pods are leaving, observedGeneration: 1, reason: PodsLeaving, status: 'False', type: Resolved}
    - {lastTransitionTime: '2027-01-04T16:47:17Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    faults: []
    gpusByNode: {gpu-1: 8, gpu-2: 8, gpu-3: 8, gpu-4: 8}
    hungSince: '2027-01-04T16:47:11.255000Z'
    jobKey: 139400e2-1628-4823-993a-b4082158875d
    members: {gpus: 32, nodes: 4, pods: 4, ranks: 32, stuckGpus: 31, stuckPods: 4}
    mode: Enforce
    ncclAskedAt: '2027-01-04T16:47:20.326293Z'
    ncclProblem: no process of the pod listens on NCCL's status port
    observedGeneration: 1
    phase: Restarting
    proven: true
    reason: Hung
    restart: {createdBefore: '2027-01-04T16:46:18Z', pods: 4, restEvictedAt: '2027-01-04T16:47:21.151020Z', startedAt: '2027-01-04T16:47:20.769607Z'}
    selector: batch.kubernetes.io/controller-uid=139400e2-1628-4823-993a-b4082158875d
    stacks:
    - call: barrier
      count: 1
      node: gpu-3
      pid: 4
      pod: train-2-rvdxh
      ranks: '16'
      stack:
        frames: ['/app/train.py:231 in log', '/app/train.py:240 in <module>']
        libraryFrames: ['torch/distributed/distributed_c10d.py:4811 in barrier']
        place: train.py:231
      stackDigest: 2e48cd9be3dd
      state: Waiting
    - count: 31
      node: gpu-1
      pid: 4
      pod: train-3-z747s
      ranks: 0-15,17-31
      stack:
        frames: ['/app/train.py:212 in step', '/app/train.py:240 in <module>']
        libraryFrames: []
        place: train.py:212
      stackDigest: b3cd6c4de106
      state: Waiting
    stalledSince: '2027-01-04T16:47:10.608000Z'
    startedAt: '2027-01-04T16:47:17.903261Z'
    summary: rank 16 on gpu-3 waits in barrier at train.py:231; the other 31 wait at train.py:212
    suspects:
    - evidence: OtherCall
      gpu: 0000:07:00
      node: gpu-3
      nodeCleared: true
      place: train.py:231
      pod: train-2-rvdxh
      podUID: 3f02dfd4-9e0a-4a29-b829-84ca9ee16537
      process:
        gpus: ['0000:07:00']
        kernelStack: [futex_wait, do_syscall_64]
        name: python3
        pid: 4
        rank: 16
        state: S (sleeping)
        waitChannel: futex_wait
      rank: 16
      reason: rank 16 waits in barrier at train.py:231
    verdict: Hung
    waiting: {message: its old pods are leaving, needsPerson: false, reason: PodsLeaving, since: '2027-01-04T16:47:21.151020Z'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuJobIncident
  metadata: {name: train-0-20e044, namespace: training}
  spec:
    workload: {apiVersion: batch/v1, kind: Job, name: train-0, uid: 8aefa93f-f23f-4b28-8b74-049b849c0375}
  status:
    conditions:
    - {lastTransitionTime: '2027-01-04T15:44:14Z', message: 'train-0-0-vxm54 on node train-0-node-1 works, so the job is left alone', observedGeneration: 1,
      reason: OthersWorking, status: 'False', type: Resolved}
    - {lastTransitionTime: '2027-01-04T15:44:14Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    faults: []
    gpusByNode: {train-0-node-0: 1, train-0-node-1: 1, train-0-node-2: 1}
    jobKey: 8aefa93f-f23f-4b28-8b74-049b849c0375
    members: {gpus: 3, nodes: 3, pods: 3, ranks: 3, stuckGpus: 2, stuckPods: 2}
    mode: Enforce
    observedGeneration: 1
    phase: Open
    reason: Working
    selector: batch.kubernetes.io/controller-uid=8aefa93f-f23f-4b28-8b74-049b849c0375
    stacks:
    - {count: 1, node: train-0-node-1, pod: train-0-0-vxm54, state: Working}
    - count: 2
      node: train-0-node-2
      pid: 4
      pod: train-0-1-4b4mv
      ranks: 1-2
      stack:
        frames: ['/app/train.py:212 in step', '/app/train.py:240 in <module>']
        libraryFrames: []
        place: train.py:212
      stackDigest: b3cd6c4de106
      state: Waiting
    stalledSince: '2027-01-04T15:44:09.351000Z'
    startedAt: '2027-01-04T15:44:14.196646Z'
    summary: pod train-0-0-vxm54 on train-0-node-1 works; the other 2 wait at train.py:212
    suspects: []
    verdict: Working
    waiting: {message: 'train-0-0-vxm54 on node train-0-node-1 works, so the job is left alone', needsPerson: false, reason: OthersWorking, since: '2027-01-04T15:44:14.196646Z',
      until: '2027-01-04T15:44:21.351000Z'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuMaintenance
  metadata: {name: work-25}
  spec:
    maxUnavailable: 4
    nodes: [net-0, net-1, net-2, net-3]
    reason: ''
    step: NetworkTest
  status:
    active: []
    blocked: []
    conditions:
    - {lastTransitionTime: '2027-01-04T15:50:28Z', message: '3 done, 1 failed', observedGeneration: 1, reason: Failed, status: 'False', type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:49:51Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    done: [net-0, net-1, net-2]
    failed:
    - {message: it failed with net-2 and failed with net-1, node: net-3}
    finishedAt: '2027-01-04T15:50:28.651730Z'
    networkTest:
      blamed: []
      convicted:
      - {message: it failed with net-2 and failed with net-1, node: net-3, time: '2027-01-04T15:50:26.027644Z', usualSpeed: 380}
      kept: []
      pairs:
      - finishedAt: '2027-01-04T15:50:19.953060Z'
        nodes: [net-0, net-1]
        outcome: Passed
        speed: 380
        startedAt: '2027-01-04T15:50:05.457289Z'
      - finishedAt: '2027-01-04T15:50:19.953101Z'
        message: 'on net-2: exit code 1 the all-reduce timed out'
        nodes: [net-2, net-3]
        outcome: Failed
        startedAt: '2027-01-04T15:50:05.457316Z'
      - finishedAt: '2027-01-04T15:50:26.027397Z'
        nodes: [net-2, net-0]
        outcome: Passed
        speed: 380
        startedAt: '2027-01-04T15:50:23.633304Z'
      - finishedAt: '2027-01-04T15:50:26.027453Z'
        message: 'on net-3: exit code 1 the all-reduce timed out'
        nodes: [net-3, net-1]
        outcome: Failed
        startedAt: '2027-01-04T15:50:23.633358Z'
    observedGeneration: 1
    phase: Failed
    progress: 4/4
    skipped: []
    total: 4
    waiting: 0
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuMaintenance
  metadata: {name: kernel}
  spec:
    maxUnavailable: 5%
    nodes: [gpu-13]
    reason: kernel
    step: RebootNode
  status:
    active: []
    blocked: []
    conditions:
    - {lastTransitionTime: '2027-01-04T16:47:20Z', message: 1 done, observedGeneration: 1, reason: Succeeded, status: 'True', type: Succeeded}
    - {lastTransitionTime: '2027-01-04T16:47:16Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    done: [gpu-13]
    failed: []
    finishedAt: '2027-01-04T16:47:20.472981Z'
    observedGeneration: 1
    phase: Succeeded
    progress: 1/1
    skipped: []
    total: 1
    versions:
    - after: {driver: simulated, kernel: simulated}
      before: {driver: simulated, kernel: simulated}
      count: 1
      nodes: [gpu-13]
    waiting: 0
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuMaintenance
  metadata: {name: work-29}
  spec:
    gpu: 0000:17:00
    maxUnavailable: 2
    nodes: [calm-3]
    reason: ''
    step: Hold
  status:
    active: []
    blocked: []
    conditions:
    - {lastTransitionTime: '2027-01-04T15:50:53Z', message: 1 waiting, observedGeneration: 1, reason: Running, status: Unknown, type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:50:53Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    done: []
    failed: []
    observedGeneration: 1
    phase: Running
    progress: 0/1
    skipped: []
    total: 1
    waiting: 1
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: calm-1-136f6e}
  spec:
    gpus: []
    nodeName: calm-1
    planned: {batch: calm-1, cause: Maintenance, maintenance: work-10, maintenanceUID: aa521ae2-22ba-4348-93cd-5c23f61086ab, step: Hold}
    reason: ''
    release: {by: '', force: false, id: '24841.158763657', replaced: false}
    step: ResetGPU
    trigger: Planned
  status:
    baseline:
      allocatable: {gpu.nvidia.com: 2}
      devices: {gpu.nvidia.com: 2}
      driverVersion: simulated
      gpus:
      - architecture: Hopper
        fabricExpected: true
        fabricReady: true
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2027-01-04T15:45:17.505125Z'
          powerLimitWatts: 700
          seconds: 60
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2027-01-04T15:45:17.505125Z'
        minor: 1
        model: NVIDIA H100 (simulated)
        nvlinks: 18
        nvlinksExpected: 18
        pci: 0000:07:00
        resettable: true
        serial: 0002697811200
        state: OK
        uuid: GPU-a0cd5500-6af9-5f8d-86b3-04454f4b9ee2
        vbios: 00.00.00.00.01
      - architecture: Hopper
        fabricExpected: true
        fabricReady: true
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2027-01-04T15:45:17.505125Z'
          powerLimitWatts: 700
          seconds: 60
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2027-01-04T15:45:17.505125Z'
        minor: 0
        model: NVIDIA H100 (simulated)
        nvlinks: 18
        nvlinksExpected: 18
        pci: 0000:17:00
        resettable: true
        serial: 0001774165468
        state: OK
        uuid: GPU-69bf9ddc-2883-5c33-b9c8-de242e319b4e
        vbios: 00.00.00.00.01
    bootID: 13bd11a5-66ac-4df8-8564-7695140cc79d
    conditions:
    - {lastTransitionTime: '2027-01-04T15:46:33Z', message: the canary passed on 2 GPU(s); the rdma check passed; the fabric-manager check passed; the switch-links
        check passed, observedGeneration: 2, reason: Completed, status: 'True', type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:46:15Z', message: '', observedGeneration: 2, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2027-01-04T15:46:15.024787Z'
    evictedPods:
    - {gpus: 1, name: calm-app-1-58677cdd44-8pc9f, namespace: team, owner: Deployment/calm-app-1, state: Evicted, uid: 22fe7897-bfd7-424c-af30-cd26ad689dff}
    finishedAt: '2027-01-04T15:46:33.315444Z'
    handledRelease: '24841.158763657'
    inMaintenanceSince: '2027-01-04T15:46:27.191818Z'
    message: the canary passed on 2 GPU(s); the rdma check passed; the fabric-manager check passed; the switch-links check passed
    mode: Enforce
    observedGeneration: 2
    phase: Succeeded
    policy: calm
    reason: Completed
    startedAt: '2027-01-04T15:46:15.024787Z'
    summary: 'Maintenance: Hold'
    versions:
      after: {driver: simulated, kernel: simulated}
      before: {driver: simulated, kernel: simulated}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-51-478639}
  spec:
    gpus: []
    nodeName: gpu-51
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    baseline:
      allocatable: {gpu.nvidia.com: 2}
      devices: {gpu.nvidia.com: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 0, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:07:00',
        resettable: true, serial: 0003761969342, state: OK, uuid: GPU-e03b18be-971c-5eb7-bc9d-77b14c726106, vbios: 00.00.00.00.01}
      - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 1, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:17:00',
        resettable: true, serial: 0000824082895, state: OK, uuid: GPU-311e81cf-3524-5028-ad70-55521c210005, vbios: 00.00.00.00.01}
    bootID: 2dc76e41-3bb0-4036-b46e-b02e85119c58
    conditions:
    - {lastTransitionTime: '2027-01-04T15:44:08Z', message: 'uncordoned, so that a node with a Critical fault can be cordoned', observedGeneration: 1, reason: CordonBudget,
      status: Unknown, type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:44:08Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    faults:
    - {bootID: 2dc76e41-3bb0-4036-b46e-b02e85119c58, check: fabric-manager, code: fabric-manager-gone, component: NVSwitch, count: 1, firstSeen: '2027-01-04T15:44:03.948000Z',
      id: node/LinkError/fabric-manager-gone, kind: LinkError, mayBeShared: true, message: 'Fabric Manager ran on this node, and has stopped', remedy: WaitForRecovery,
      severity: Degraded, source: Probe, then: RebootNode}
    healthUID: a18d2f26-5451-4aa7-b598-087463cdbb36
    mode: Enforce
    notices:
      action: WaitForRecovery
      deliveredFor: 163d8d1bb5464b7c
      pods:
      - {evictAt: '2027-01-04T15:44:44.324484Z', name: gpu-app-3-7b6ddf9f5b-254vx, namespace: team, reason: Deadline, since: '2027-01-04T15:44:42.324484Z',
        uid: 4ce552ed-9620-4ec1-bba4-deeec6770d51}
    observedGeneration: 1
    phase: Pending
    plan: [WaitForRecovery, RebootNode, Quarantine]
    policy: default
    rung: WaitForRecovery
    scope:
      gpus: []
      wholeNode: false
    startedAt: '2027-01-04T15:44:08.308329Z'
    summary: LinkError (fabric-manager-gone)
    waiting: {message: 'uncordoned, so that a node with a Critical fault can be cordoned', needsPerson: false, reason: CordonBudget, since: '2027-01-04T15:44:45.288061Z'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-55-88d59b}
  spec:
    gpus: []
    nodeName: gpu-55
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    admittedAt: '2027-01-04T15:44:12.653322Z'
    answered: true
    baseline:
      allocatable: {gpu.nvidia.com: 2}
      devices: {gpu.nvidia.com: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, fabricExpected: true, minor: 0, model: NVIDIA H100 (simulated), notResettableBecause: it is off the bus, nvlinksExpected: 18,
        pci: '0000:07:00', resettable: false, serial: 0003981133175, state: Faulty, uuid: GPU-ed4b4577-caf7-5370-b56f-354f60a5aa62, vbios: 00.00.00.00.01}
      - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 1, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:17:00',
        resettable: true, serial: 0001509754852, state: OK, uuid: GPU-59fd07e4-6c1e-5563-9d94-8520cdaa228c, vbios: 00.00.00.00.01}
    bootID: 709bce02-e55e-4933-9bfa-e4e44771bc5c
    conditions:
    - {lastTransitionTime: '2027-01-04T15:44:20Z', message: 'RebootNode worked: the canary passed on 2 GPU(s); the load test passed on 2 GPU(s)', observedGeneration: 1,
      reason: Repaired, status: 'True', type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:44:07Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2027-01-04T15:44:07.002538Z'
    evictedPods:
    - {gpus: 1, name: gpu-app-3-7b6ddf9f5b-nvf2b, namespace: team, owner: Deployment/gpu-app-3, state: Evicted, uid: c5fe3047-8471-428a-861e-5d0268a3e9a6}
    faults:
    - bootID: f00c00a2-2bc0-4db9-b1ce-4eb32014bfc8
      check: kernel-log
      component: GPU
      count: 1
      evidence: ['NVRM: Xid (PCI:0000:07:00): 79, GPU has fallen off the bus.']
      firstSeen: '2027-01-04T15:44:04.547000Z'
      id: 0000:07:00/Lost/79
      kind: Lost
      message: 'Xid 79: The GPU has fallen off the bus'
      pci: 0000:07:00
      remedy: RebootNode
      severity: Critical
      source: KernelLog
      xid: 79
    - {bootID: f00c00a2-2bc0-4db9-b1ce-4eb32014bfc8, check: nvml, code: unreachable, component: GPU, count: 1, firstSeen: '2027-01-04T15:44:05.023000Z',
      id: '0000:07:00/Lost/unreachable', kind: Lost, message: 'The driver cannot reach the GPU: GPU is lost', pci: '0000:07:00', remedy: RebootNode, severity: Critical,
      source: Probe}
    finishedAt: '2027-01-04T15:44:20.676320Z'
    healthUID: 7602ae13-1dd7-4f6f-9276-6e8b1dab17b2
    isolation: {cordonedSeconds: 8.022998, needsNode: RebootNode takes it down, pci: '0000:07:00', uuid: GPU-ed4b4577-caf7-5370-b56f-354f60a5aa62}
    message: 'RebootNode worked: the canary passed on 2 GPU(s); the load test passed on 2 GPU(s)'
    mode: Enforce
    observedGeneration: 1
    phase: Succeeded
    plan: []
    policy: default
    reason: Repaired
    rung: RebootNode
    scope:
      gpus: []
      wholeNode: true
    startedAt: '2027-01-04T15:44:07.002538Z'
    steps:
    - bootID: f00c00a2-2bc0-4db9-b1ce-4eb32014bfc8
      deadline: '2027-01-04T16:14:14.067850Z'
      evidence:
        kernelLines: ['NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build', 'NVRM: Xid (PCI:0000:07:00): 79, GPU has fallen
            off the bus.']
        nvml: []
        processes: []
      finishedAt: '2027-01-04T15:44:20.676320Z'
      gpus: []
      message: the canary passed on 2 GPU(s); the load test passed on 2 GPU(s)
      orderID: rebootnode-2740c0c2-1a2e15f60f3
      outcome: Succeeded
      rung: RebootNode
      startedAt: '2027-01-04T15:44:14.067850Z'
      targetUID: 7602ae13-1dd7-4f6f-9276-6e8b1dab17b2
    summary: Lost (Xid 79) on 0000:07:00
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: rejecting-0-ea6e16}
  spec:
    gpus: []
    nodeName: rejecting-0
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    answered: true
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, minor: 0, model: NVIDIA H100 (simulated), pci: '0000:07:00', resettable: true, serial: 0003828908766, state: OK, uuid: GPU-e43882de-f624-56da-a94a-4105fd0d6340,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, minor: 1, model: NVIDIA H100 (simulated), pci: '0000:17:00', resettable: true, serial: 0003279295453, state: OK, uuid: GPU-c37613dd-fb84-5fc0-b27e-0413294f7836,
        vbios: 00.00.00.00.01}
    bootID: c5224cca-9431-4bf7-9f29-0cf805e81ccf
    conditions:
    - {lastTransitionTime: '2027-01-04T15:44:10Z', message: 'the device plugin was restarted: the canary passed on 2 GPU(s)', observedGeneration: 1, reason: DevicePluginRestarted,
      status: 'True', type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:44:07Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2027-01-04T15:44:07.468141Z'
    devicePlugin:
      pods: [a52de0cd-2194-4bb8-aae5-12b8e297441c]
      readyAt: '2027-01-04T15:44:08.464623Z'
      startedAt: '2027-01-04T15:44:07.468141Z'
    faults:
    - {bootID: c5224cca-9431-4bf7-9f29-0cf805e81ccf, code: rejects-pods, component: GPU, count: 1, firstSeen: '2027-01-04T15:44:07.468141Z', id: node/Other/rejects-pods,
      kind: Other, lastSeen: '2027-01-04T15:44:10.468915Z', message: 'the kubelet has rejected 3 GPU pods in a row; of rejected/rejecting-0-k9gx5: Pod was
        rejected: Allocate failed due to rpc error: desc = simulated, which is unexpected', remedy: WaitForRecovery, severity: Critical, source: Kubelet}
    finishedAt: '2027-01-04T15:44:10.468915Z'
    message: 'the device plugin was restarted: the canary passed on 2 GPU(s)'
    mode: Enforce
    observedGeneration: 1
    phase: Succeeded
    plan: []
    policy: apart
    reason: DevicePluginRestarted
    recovery: {clearSince: '2027-01-04T15:44:08.548759Z', relapses: 0, startedAt: '2027-01-04T15:44:07.468141Z'}
    rung: WaitForRecovery
    scope:
      gpus: []
      wholeNode: false
    startedAt: '2027-01-04T15:44:07.468141Z'
    summary: Other (rejects-pods)
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-43-f37b6a}
  spec:
    gpus: []
    nodeName: gpu-43
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    baseline:
      allocatable: {gpu.nvidia.com: 2}
      devices: {gpu.nvidia.com: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 0, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:07:00',
        resettable: true, serial: 0003448677397, state: Faulty, uuid: GPU-cd8ea415-4e8e-5511-94d6-5e98efb65b9a, vbios: 00.00.00.00.01}
      - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 1, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:17:00',
        resettable: true, serial: 0000249879393, state: OK, uuid: GPU-0ee4db61-3803-5010-878a-5d6708bae9fa, vbios: 00.00.00.00.01}
    bootID: 1815c8ec-9bb0-4f78-ad89-ef5cdf26358f
    conditions:
    - {lastTransitionTime: '2027-01-04T15:44:16Z', message: team/Deployment/gpu-app-3 looks stuck; its own time-outs get the first chance, observedGeneration: 1,
      reason: StuckWorkload, status: Unknown, type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:44:16Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    faults:
    - bootID: 1815c8ec-9bb0-4f78-ad89-ef5cdf26358f
      check: nvml
      component: GPU
      count: 1
      evidence: ['utilization 100%, memory activity 0%, power 129 W, processes 1', 'fp16_util 0%, fp32_util 0%, fp64_util 0%, any_tensor_util 0%, graphics_util
          100%, sm_util 12.12116%, integer_util 1.13122%, dram_bw_util 0.0004%']
      firstSeen: '2027-01-04T15:44:12.952000Z'
      id: 0000:07:00/StuckUtilization
      kind: StuckUtilization
      message: The GPU has been at full utilization for over 3s with no arithmetic, no memory traffic and no kernel ending
      pci: 0000:07:00
      remedy: RestartWorkload
      severity: Critical
      source: Probe
    healthUID: 4ddf3260-d25d-4e29-88e4-ad22348adf4f
    mode: Enforce
    observedGeneration: 1
    phase: Pending
    policy: default
    startedAt: '2027-01-04T15:44:16.758789Z'
    summary: StuckUtilization on 0000:07:00
    waiting:
      message: team/Deployment/gpu-app-3 looks stuck; its own time-outs get the first chance
      needsPerson: false
      reason: StuckWorkload
      since: '2027-01-04T15:44:16.758789Z'
      until: '2027-01-04T15:44:16.952000Z'
      workloads:
      - {kind: Deployment, name: gpu-app-3, namespace: team}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-5-010c90}
  spec:
    gpus: []
    nodeName: gpu-5
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    aftermath: {endedAt: '2027-01-04T16:47:02.734084Z', rebooted: false}
    baseline:
      allocatable: {gpu.nvidia.com: 8}
      devices: {gpu.nvidia.com: 8}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, minor: 0, model: NVIDIA H100 (simulated), pci: '0000:07:00', resettable: true, serial: '0002163102327', state: Faulty, uuid: GPU-80ee5277-d647-5907-9662-8383ba387d76,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, minor: 1, model: NVIDIA H100 (simulated), pci: '0000:17:00', resettable: true, serial: 0000207515218, state: OK, uuid: GPU-0c5e6e52-0a10-511d-a467-aa2b29f5f43b,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, minor: 2, model: NVIDIA H100 (simulated), pci: '0000:27:00', resettable: true, serial: 0002526486865, state: OK, uuid: GPU-96972151-826c-5005-969f-eeaa44c31689,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, minor: 3, model: NVIDIA H100 (simulated), pci: '0000:37:00', resettable: true, serial: 0002132937880, state: OK, uuid: GPU-7f220c98-722e-5614-b9a8-41fca46549b4,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, minor: 4, model: NVIDIA H100 (simulated), pci: '0000:47:00', resettable: true, serial: 0001223097228, state: OK, uuid: GPU-48e6fb8c-4107-50f7-a986-789fa99ec65c,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, minor: 5, model: NVIDIA H100 (simulated), pci: '0000:57:00', resettable: true, serial: 0003152279265, state: OK, uuid: GPU-bbe3f6e1-4149-5ce4-8385-1a1e9909ecd8,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, minor: 6, model: NVIDIA H100 (simulated), pci: '0000:67:00', resettable: true, serial: 0002886163818, state: OK, uuid: GPU-ac075d6a-3a77-563c-ae03-d77727b7a318,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, minor: 7, model: NVIDIA H100 (simulated), pci: '0000:77:00', resettable: true, serial: 0003039382169, state: OK, uuid: GPU-b5294a99-fa48-5342-a94b-f7a08fd3d00f,
        vbios: 00.00.00.00.01}
    bootID: e29b8f07-f0c8-4111-8132-cf0b636915fc
    conditions:
    - {lastTransitionTime: '2027-01-04T16:46:26Z', message: 'Enforce would taint GPU 0000:07:00, evict 1 pod(s), and try ResetGPU', observedGeneration: 1,
      reason: Observed, status: 'False', type: Succeeded}
    - {lastTransitionTime: '2027-01-04T16:47:01Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    evictedPods:
    - {gpus: 1, name: serve-6694c47cf5-wwxtr, namespace: team, owner: Deployment/serve, state: WouldEvict, uid: 3ce8c6b3-5d5c-497d-8c0d-3f9e88318c91}
    faults:
    - bootID: e29b8f07-f0c8-4111-8132-cf0b636915fc
      check: kernel-log
      component: GPU
      count: 1
      evidence: ['NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function
          76 (GSP_RM_CONTROL) (0x20802a08 0x18).']
      firstSeen: '2027-01-04T16:46:26.553000Z'
      id: 0000:07:00/GspTimeout/119
      kind: GspTimeout
      message: 'Xid 119: The GPU''s system processor (GSP) did not answer the driver'
      pci: 0000:07:00
      process: nv-hostengine
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
      xid: 119
    finishedAt: '2027-01-04T16:46:26.640709Z'
    message: Enforce would taint GPU 0000:07:00, evict 1 pod(s), and try ResetGPU
    mode: Observe
    observedGeneration: 1
    phase: Observed
    plan: [ResetGPU, RebootNode, Quarantine]
    policy: default
    reason: Observed
    rung: ResetGPU
    scope:
      gpus: ['0000:07:00']
      wholeNode: false
    startedAt: '2027-01-04T16:46:26.640709Z'
    summary: GspTimeout (Xid 119) on 0000:07:00
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-26-3cdd46}
  spec:
    gpus: []
    nodeName: gpu-26
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    admittedAt: '2027-01-04T15:44:11.566334Z'
    answered: true
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 0, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:07:00',
        resettable: true, serial: 0003899494425, state: OK, uuid: GPU-e86d9019-6d7d-560b-afe6-91df0cf4ceea, vbios: 00.00.00.00.01}
      - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 1, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:17:00',
        resettable: true, serial: 0000946990742, state: OK, uuid: GPU-3871ee96-0133-5f70-ac14-83d671cc1e9b, vbios: 00.00.00.00.01}
    bootID: 514d6b5a-9cae-44d4-81ae-70a36197edc6
    conditions:
    - {lastTransitionTime: '2027-01-04T15:44:19Z', message: 'it recovered without a further step: the canary passed on 2 GPU(s); the rdma check passed',
      observedGeneration: 1, reason: Recovered, status: 'True', type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:44:06Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2027-01-04T15:44:06.481603Z'
    evictedPods:
    - {gpus: 1, name: gpu-app-2-697b5d89b9-7prcc, namespace: team, owner: Deployment/gpu-app-2, state: Evicted, uid: 00756b36-779f-4aac-a588-b9da21ac4b99}
    - {gpus: 1, name: gpu-app-4-777fcb7d99-p4w9j, namespace: team, owner: Deployment/gpu-app-4, state: Evicted, uid: ec18ecec-2609-404b-860f-2bc4a925f86e}
    faults:
    - bootID: 453356d2-1cb0-4e56-b508-8b1c04931307
      check: rdma
      code: nic-firmware
      component: NIC
      count: 1
      device: mlx5_1
      evidence: ['mlx5_core 0000:1c:00.0: mlx5_health_try_recover:338:(pid 912): health recovery failed']
      firstSeen: '2027-01-04T15:44:03.639000Z'
      id: mlx5_1/Hung/nic-firmware
      kind: Hung
      mayBeShared: true
      message: The NIC's firmware is dead (mlx5_1, 0000:1c:00.0)
      remedy: RebootNode
      severity: Critical
      source: KernelLog
    - bootID: 453356d2-1cb0-4e56-b508-8b1c04931307
      check: rdma
      code: port-down
      component: NIC
      count: 1
      device: mlx5_1
      evidence: ['state Down, physical state Polling', 'link_downed 0, symbol_error 0']
      firstSeen: '2027-01-04T15:44:05.582000Z'
      id: mlx5_1/LinkError/port-down
      kind: LinkError
      mayBeShared: true
      message: Port 1 of mlx5_1 (0000:1c:00.0) is down, and was active before
      remedy: WaitForRecovery
      severity: Degraded
      source: Probe
    finishedAt: '2027-01-04T15:44:19.636130Z'
    healthUID: d126bfac-4d76-45dc-a6b0-bbba974e18f9
    message: 'it recovered without a further step: the canary passed on 2 GPU(s); the rdma check passed'
    mode: Enforce
    observedGeneration: 1
    phase: Succeeded
    plan: []
    policy: default
    reason: Recovered
    recovery:
      clearSince: '2027-01-04T15:44:16.829574Z'
      cured:
      - {firstSeen: '2027-01-04T15:44:03.639000Z', id: mlx5_1/Hung/nic-firmware}
      relapses: 0
      startedAt: '2027-01-04T15:44:06.481603Z'
    rung: WaitForRecovery
    scope:
      gpus: []
      wholeNode: false
    startedAt: '2027-01-04T15:44:06.481603Z'
    steps:
    - bootID: 453356d2-1cb0-4e56-b508-8b1c04931307
      deadline: '2027-01-04T16:14:12.598895Z'
      evidence:
        kernelLines: ['NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build', 'mlx5_core 0000:1c:00.0: poll_health:819:(pid
            0): Fatal error 1 detected', 'mlx5_core 0000:1c:00.0: mlx5_health_try_recover:338:(pid 912): health recovery failed']
        nvml: []
        processes: []
      finishedAt: '2027-01-04T15:44:16.829574Z'
      gpus: []
      message: the canary passed on 2 GPU(s); the rdma check passed; the load test passed on 2 GPU(s)
      orderID: rebootnode-b99f2181-1a2e15f5b36
      outcome: Succeeded
      rung: RebootNode
      startedAt: '2027-01-04T15:44:12.598895Z'
      targetUID: d126bfac-4d76-45dc-a6b0-bbba974e18f9
    summary: Hung (nic-firmware) on mlx5_1
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-0-9cf9a7}
  spec:
    gpus: []
    nodeName: gpu-0
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    answered: true
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - architecture: Hopper
        fabricExpected: true
        fabricReady: true
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2027-01-04T15:56:44.238825Z'
          powerLimitWatts: 700
          seconds: 60
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2027-01-04T15:56:44.238825Z'
        minor: 0
        model: NVIDIA H100 (simulated)
        nvlinks: 18
        nvlinksExpected: 18
        pci: 0000:07:00
        resettable: true
        serial: 0001680981801
        state: OK
        uuid: GPU-6431bf29-d919-5816-81ca-c2a75648ad52
        vbios: 00.00.00.00.01
      - architecture: Hopper
        fabricExpected: true
        fabricReady: true
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2027-01-04T15:56:44.238825Z'
          powerLimitWatts: 700
          seconds: 60
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2027-01-04T15:56:44.238825Z'
        minor: 1
        model: NVIDIA H100 (simulated)
        nvlinks: 18
        nvlinksExpected: 18
        pci: 0000:17:00
        resettable: true
        serial: '0001662744145'
        state: Faulty
        uuid: GPU-631b7651-c4d9-58cb-93fc-f825b08ed2b5
        vbios: 00.00.00.00.01
    bootID: b8fddde3-d500-4fa8-a198-536dd01db9e4
    conditions:
    - {lastTransitionTime: '2027-01-04T15:57:09Z', message: 'it recovered without a further step: the canary passed on 1 GPU(s); the load test passed on
        1 GPU(s); the slowdown check passed', observedGeneration: 1, reason: Recovered, status: 'True', type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:57:07Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2027-01-04T15:56:57.962608Z'
    faults:
    - {bootID: b8fddde3-d500-4fa8-a198-536dd01db9e4, check: slowdown, code: power-brake, component: GPU, count: 1, firstSeen: '2027-01-04T15:56:52.639000Z',
      id: '0000:17:00/Slowdown/power-brake', kind: Slowdown, mayBeShared: true, message: 'GPU 0000:17:00 runs at 345 MHz and 53 C, out of 1980 MHz, because
        of the power supply''s brake, for most of 4s', needsLoad: true, pci: '0000:17:00', remedy: WaitForRecovery, severity: Degraded, source: Probe}
    finishedAt: '2027-01-04T15:57:09.034034Z'
    healthUID: 94bc3581-aa44-4f81-a5a1-64ec82b38820
    message: 'it recovered without a further step: the canary passed on 1 GPU(s); the load test passed on 1 GPU(s); the slowdown check passed'
    mode: Enforce
    observedGeneration: 1
    phase: Succeeded
    plan: []
    policy: default
    reason: Recovered
    recovery: {checksFailed: 'in the load test, 0000:17:00 was slow in two runs: its clock was cut by heat or by the hardware for 90% of the run, at up
        to 92 C', loadTestedAt: '2027-01-04T15:57:07.297922Z', relapses: 0, startedAt: '2027-01-04T15:56:57.962608Z'}
    rung: WaitForRecovery
    scope:
      gpus: ['0000:17:00']
      wholeNode: false
    startedAt: '2027-01-04T15:56:56.310846Z'
    summary: Slowdown (power-brake) on 0000:17:00
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: net-3-471be0}
  spec:
    gpus: []
    nodeName: net-3
    reason: ''
    release: {by: '', force: false, id: '25082.110866008', replaced: false}
    step: ResetGPU
    trigger: Fault
  status:
    answered: true
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, minor: 0, model: NVIDIA H100 (simulated), pci: '0000:07:00', resettable: true, serial: 0002276518542, state: OK, uuid: GPU-87b0ea8e-d647-52d2-a3a6-22c9618075c2,
        vbios: 00.00.00.00.01}
      - {architecture: Hopper, minor: 1, model: NVIDIA H100 (simulated), pci: '0000:17:00', resettable: true, serial: 0002519565297, state: OK, uuid: GPU-962d83f1-64ad-5c45-b0d8-2ba0d5931439,
        vbios: 00.00.00.00.01}
    bootID: 799f60d8-c5d0-409e-8e65-50e33dad7529
    conditions:
    - {lastTransitionTime: '2027-01-04T15:50:32Z', message: 'released by request: the canary passed on 2 GPU(s)', observedGeneration: 2, reason: Released,
      status: 'True', type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:50:28Z', message: '', observedGeneration: 2, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2027-01-04T15:50:27.740197Z'
    faults:
    - {code: network-test, component: NIC, count: 1, firstSeen: '2027-01-04T15:50:26.027644Z', id: node/LinkError/network-test, kind: LinkError, lastSeen: '2027-01-04T15:50:32.547888Z',
      message: it failed with net-2 and failed with net-1, remedy: WaitForRecovery, severity: Degraded, source: NetworkTest, usualSpeed: 380}
    finishedAt: '2027-01-04T15:50:32.547888Z'
    handledRelease: '25082.110866008'
    message: 'released by request: the canary passed on 2 GPU(s)'
    mode: Enforce
    observedGeneration: 2
    phase: Succeeded
    plan: []
    policy: apart
    reason: Released
    recovery: {relapses: 0, startedAt: '2027-01-04T15:50:27.740197Z'}
    rung: WaitForRecovery
    scope:
      gpus: []
      wholeNode: false
    startedAt: '2027-01-04T15:50:27.740197Z'
    summary: LinkError (network-test)
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-33-706fe9}
  spec:
    gpus: []
    nodeName: gpu-33
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    answered: true
    baseline:
      allocatable: {gpu.nvidia.com: 2}
      devices: {gpu.nvidia.com: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 0, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:07:00',
        resettable: true, serial: 0002330308206, state: OK, uuid: GPU-8ae5ae6e-087b-5c6c-a735-a06be10afe3e, vbios: 00.00.00.00.01}
      - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 1, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:17:00',
        resettable: true, serial: 0001503762685, state: OK, uuid: GPU-59a198fd-ef9b-5ff2-a68f-fb9260f0ce39, vbios: 00.00.00.00.01}
    bootID: 9c54e67a-5d5d-46fb-9559-f680fb17a2f8
    conditions:
    - {lastTransitionTime: '2027-01-04T15:46:35Z', message: the GPU passes its checks now, observedGeneration: 1, reason: PassedChecks, status: 'False',
      type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:46:34Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    faults:
    - bootID: 9c54e67a-5d5d-46fb-9559-f680fb17a2f8
      check: kernel-log
      component: GPU
      count: 1
      evidence: ['NVRM: Xid (PCI:0000:17:00): 119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function
          76 (GSP_RM_CONTROL) (0x20802a08 0x18).']
      firstSeen: '2027-01-04T13:46:33.478000Z'
      id: 0000:17:00/GspTimeout/119
      kind: GspTimeout
      message: 'Xid 119: The GPU''s system processor (GSP) did not answer the driver'
      pci: 0000:17:00
      process: nv-hostengine
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
      stale: true
      xid: 119
    finishedAt: '2027-01-04T15:46:35.644700Z'
    message: the GPU passes its checks now
    mode: Enforce
    observedGeneration: 1
    phase: Cancelled
    policy: default
    reason: PassedChecks
    startedAt: '2027-01-04T15:46:34.686834Z'
    summary: GspTimeout (Xid 119) on 0000:17:00
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: calm-3-2c709b}
  spec:
    gpus: []
    nodeName: calm-3
    planned: {cause: Maintenance, gpu: '0000:17:00', maintenance: work-29, maintenanceUID: a20dd32e-fb9d-4e03-ac3f-3a1448870611, step: Hold}
    reason: ''
    release: {by: '', force: false, id: '25111.258685181', replaced: false}
    step: ResetGPU
    trigger: Planned
  status:
    baseline:
      allocatable: {gpu.nvidia.com: 2}
      devices: {gpu.nvidia.com: 2}
      driverVersion: simulated
      gpus:
      - architecture: Hopper
        fabricExpected: true
        fabricReady: true
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2027-01-04T15:50:28.630889Z'
          powerLimitWatts: 700
          seconds: 60
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2027-01-04T15:50:28.630889Z'
        minor: 0
        model: NVIDIA H100 (simulated)
        nvlinks: 18
        nvlinksExpected: 18
        pci: 0000:07:00
        resettable: true
        serial: '0000472507404'
        state: OK
        uuid: GPU-1c29e40c-3a44-52e6-a367-bb245da1e401
        vbios: 00.00.00.00.01
      - architecture: Hopper
        fabricExpected: true
        fabricReady: true
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2027-01-04T15:50:28.630889Z'
          powerLimitWatts: 700
          seconds: 60
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2027-01-04T15:50:28.630889Z'
        minor: 1
        model: NVIDIA H100 (simulated)
        nvlinks: 18
        nvlinksExpected: 18
        pci: 0000:17:00
        resettable: true
        serial: 0003442280771
        state: OK
        uuid: GPU-cd2d0943-c0b3-5069-a8c7-ce7798937a79
        vbios: 00.00.00.00.01
    bootID: 88c17054-08a9-4f8e-ad8a-f8d5fa248f3b
    conditions:
    - {lastTransitionTime: '2027-01-04T15:51:00Z', message: the canary passed on 1 GPU(s); the rdma check passed; the fabric-manager check passed; the switch-links
        check passed, observedGeneration: 2, reason: Completed, status: 'True', type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:50:55Z', message: '', observedGeneration: 2, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2027-01-04T15:50:55.165129Z'
    finishedAt: '2027-01-04T15:51:00.804798Z'
    handledRelease: '25111.258685181'
    inMaintenanceSince: '2027-01-04T15:50:56.291447Z'
    isolation: {cordonedSeconds: 0, pci: '0000:17:00', uuid: GPU-cd2d0943-c0b3-5069-a8c7-ce7798937a79}
    message: the canary passed on 1 GPU(s); the rdma check passed; the fabric-manager check passed; the switch-links check passed
    mode: Enforce
    observedGeneration: 2
    phase: Succeeded
    policy: calm
    reason: Completed
    startedAt: '2027-01-04T15:50:55.165129Z'
    summary: 'Maintenance: Hold of 0000:17:00'
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-15-36d08d}
  spec:
    gpus: []
    nodeName: gpu-15
    reason: ''
    release: {by: '', force: false, id: '25462.261303513', replaced: false}
    step: ResetGPU
    trigger: Fault
  status:
    admittedAt: '2027-01-04T15:56:40.998546Z'
    answered: true
    baseline:
      allocatable: {gpu.nvidia.com: 2}
      devices: {gpu.nvidia.com: 2}
      driverVersion: simulated
      gpus:
      - architecture: Hopper
        fabricExpected: true
        fabricReady: true
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2027-01-04T15:56:29.658227Z'
          powerLimitWatts: 700
          seconds: 60
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2027-01-04T15:56:29.658227Z'
        minor: 1
        model: NVIDIA H100 (simulated)
        nvlinks: 18
        nvlinksExpected: 18
        pci: 0000:07:00
        resettable: true
        serial: 0000908778627
        state: OK
        uuid: GPU-362adc83-188d-557f-b1b0-0ae35d7e8f81
        vbios: 00.00.00.00.01
      - architecture: Hopper
        fabricExpected: true
        fabricReady: true
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2027-01-04T15:56:29.658227Z'
          powerLimitWatts: 700
          seconds: 60
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2027-01-04T15:56:29.658227Z'
        minor: 0
        model: NVIDIA H100 (simulated)
        nvlinks: 18
        nvlinksExpected: 18
        pci: 0000:17:00
        resettable: true
        serial: 0004294014574
        state: Faulty
        uuid: GPU-fff1766e-6ea3-529f-83fa-2d8fb5fc1800
        vbios: 00.00.00.00.01
    bootID: c1895add-4647-4930-a007-96db5f35da98
    checksFailed: 'StuckUtilization on 0000:17:00: The GPU has been at full utilization for over 3s with no process left on it'
    conditions:
    - {lastTransitionTime: '2027-01-04T15:56:51Z', message: 'released by request: the canary passed on 1 GPU(s)', observedGeneration: 2, reason: Released,
      status: 'True', type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:56:49Z', message: '', observedGeneration: 2, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2027-01-04T15:56:40.534486Z'
    faults:
    - bootID: c1895add-4647-4930-a007-96db5f35da98
      check: nvml
      component: GPU
      count: 1
      evidence: ['utilization 100%, memory activity 0%, power 129 W, processes 0', 'fp16_util 0%, fp32_util 0%, fp64_util 0%, any_tensor_util 0%, graphics_util
          100%, sm_util 12.12116%, integer_util 1.13122%, dram_bw_util 0.0004%']
      firstSeen: '2027-01-04T15:56:35.174000Z'
      id: 0000:17:00/StuckUtilization
      kind: StuckUtilization
      message: The GPU has been at full utilization for over 3s with no process left on it
      pci: 0000:17:00
      remedy: RestartWorkload
      severity: Critical
      source: Probe
    finishedAt: '2027-01-04T15:56:51.704935Z'
    handledRelease: '25462.261303513'
    healthUID: ef164a65-5124-4b06-8c14-c9b1ac8c82db
    isolation: {cordonedSeconds: 0, pci: '0000:17:00', uuid: GPU-fff1766e-6ea3-529f-83fa-2d8fb5fc1800}
    message: 'released by request: the canary passed on 1 GPU(s)'
    mode: Enforce
    observedGeneration: 2
    phase: Succeeded
    plan: []
    policy: default
    reason: Released
    rung: Quarantine
    scope:
      gpus: ['0000:17:00']
      wholeNode: false
    startedAt: '2027-01-04T15:56:39.451077Z'
    steps:
    - bootID: c1895add-4647-4930-a007-96db5f35da98
      finishedAt: '2027-01-04T15:56:46.605277Z'
      gpus: ['0000:17:00']
      message: 'StuckUtilization on 0000:17:00: The GPU has been at full utilization for over 3s with no process left on it'
      outcome: Failed
      rung: RestartWorkload
      startedAt: '2027-01-04T15:56:40.998546Z'
    - finishedAt: '2027-01-04T15:56:46.605277Z'
      gpus: []
      message: 'repeat limit: 3 in 120s already, and the policy allows 3'
      outcome: Skipped
      rung: ResetGPU
      startedAt: '2027-01-04T15:56:46.605277Z'
    - finishedAt: '2027-01-04T15:56:46.605277Z'
      gpus: []
      message: 'repeat limit: 2 in 120s already, and the policy allows 2'
      outcome: Skipped
      rung: RebootNode
      startedAt: '2027-01-04T15:56:46.605277Z'
    - finishedAt: '2027-01-04T15:56:46.605277Z'
      gpus: ['0000:17:00']
      message: 'RebootNode Skipped: repeat limit: 2 in 120s already, and the policy allows 2'
      outcome: Succeeded
      rung: Quarantine
      startedAt: '2027-01-04T15:56:46.605277Z'
    summary: StuckUtilization on 0000:17:00
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: calm-4-2c5450}
  spec:
    gpus: []
    nodeName: calm-4
    planned: {batch: calm-4, cause: Maintenance, maintenance: work-38, maintenanceUID: e0b0f645-abb8-4cf1-818b-c02dded7d850, step: Hold}
    reason: ''
    step: ResetGPU
    trigger: Planned
  status:
    baseline:
      allocatable: {nvidia.com/gpu: 2}
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - architecture: Hopper
        fabricExpected: true
        fabricReady: true
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2027-01-04T15:53:27.363842Z'
          powerLimitWatts: 700
          seconds: 60
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2027-01-04T15:53:27.363842Z'
        minor: 0
        model: NVIDIA H100 (simulated)
        nvlinks: 18
        nvlinksExpected: 18
        pci: 0000:07:00
        resettable: true
        serial: 0003158212022
        state: OK
        uuid: GPU-bc3e7db6-03a0-58f8-a573-28c2177f5364
        vbios: 00.00.00.00.01
      - architecture: Hopper
        fabricExpected: true
        fabricReady: true
        loadTest:
          bestSpeeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          formats: [FP32, FP64, TF32, FP16, BF16, INT8, FP8]
          message: gave exact results
          outcome: Passed
          passedAt: '2027-01-04T15:53:27.363842Z'
          powerLimitWatts: 700
          seconds: 60
          speeds: {fromGpuGbps: 52, memoryGbps: 2800, tensorTflops: 600, toGpuGbps: 52}
          time: '2027-01-04T15:53:27.363842Z'
        minor: 1
        model: NVIDIA H100 (simulated)
        nvlinks: 18
        nvlinksExpected: 18
        pci: 0000:17:00
        resettable: true
        serial: 0003348786361
        state: OK
        uuid: GPU-c79a6cb9-3a39-5625-90b2-6033a0106d63
        vbios: 00.00.00.00.01
    bootID: 68294959-7ec7-4155-a6d2-4370a4b9c7fa
    conditions:
    - {lastTransitionTime: '2027-01-04T15:54:10Z', message: its jobs run on until there are repair slots for all of their nodes, observedGeneration: 1,
      reason: JobsFinishing, status: Unknown, type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:54:10Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2027-01-04T15:54:10.401445Z'
    mode: Enforce
    notices:
      action: Hold
      deliveredFor: 3e22f9a2c4d44f19
      pods:
      - {evictAt: '2027-01-04T15:54:12.401445Z', name: calm-app-0-5df57d689f-fqjn4, namespace: team, reason: Deadline, since: '2027-01-04T15:54:10.401445Z',
        uid: 2cd9989b-2daf-40db-9a96-287d6cc521f5}
      - {evictAt: '2027-01-04T15:54:12.401445Z', name: calm-app-0-5df57d689f-k9xb9, namespace: team, reason: Deadline, since: '2027-01-04T15:54:10.401445Z',
        uid: 0cec7d46-6c1a-4802-b785-4ba70bac36a8}
    observedGeneration: 1
    phase: Waiting
    policy: calm
    startedAt: '2027-01-04T15:54:10.401445Z'
    summary: 'Maintenance: Hold'
    waiting: {message: its jobs run on until there are repair slots for all of their nodes, needsPerson: false, reason: JobsFinishing, since: '2027-01-04T15:54:10.401445Z'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-19-be17f9}
  spec:
    gpus: []
    nodeName: gpu-19
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    baseline:
      allocatable: {gpu.nvidia.com: 2}
      devices: {gpu.nvidia.com: 2}
      driverVersion: simulated
      gpus:
      - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 0, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:07:00',
        resettable: true, serial: 0000984813783, state: OK, uuid: GPU-3ab310d7-ff47-54e3-9717-bc95172a8d86, vbios: 00.00.00.00.01}
      - {architecture: Hopper, fabricExpected: true, fabricReady: true, minor: 1, model: NVIDIA H100 (simulated), nvlinks: 18, nvlinksExpected: 18, pci: '0000:17:00',
        resettable: true, serial: 0000373288403, state: OK, uuid: GPU-163fedd3-602e-5703-bd88-bb82cd83ade5, vbios: 00.00.00.00.01}
    bootID: 90b062ea-cfc8-456f-8156-28cbc155b8a6
    conditions:
    - {lastTransitionTime: '2027-01-04T15:44:08Z', message: 'letting team/gpu-app-1-57b84cb746-t95jd, team/gpu-app-3-7b6ddf9f5b-hsx7z finish', observedGeneration: 1,
      reason: JobsFinishing, status: Unknown, type: Succeeded}
    - {lastTransitionTime: '2027-01-04T15:44:08Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2027-01-04T15:44:55.496269Z'
    faults:
    - {code: notice, component: Host, count: 1, firstSeen: '2027-01-04T15:44:08.573851Z', id: signal/notice, kind: Other, message: the Node's condition
        VMEventScheduled is True, remedy: WaitForRecovery, severity: Degraded, source: NodeSignal}
    mode: Enforce
    notices:
      action: WaitForRecovery
      pods:
      - {evictAt: '2027-01-04T15:44:57.496269Z', name: gpu-app-1-57b84cb746-t95jd, namespace: team, reason: Deadline, since: '2027-01-04T15:44:55.496269Z',
        uid: d1b6f2fa-c3a7-46e1-8426-9b4e94f6b7cf}
      - {evictAt: '2027-01-04T15:44:57.496269Z', name: gpu-app-3-7b6ddf9f5b-hsx7z, namespace: team, reason: Deadline, since: '2027-01-04T15:44:55.496269Z',
        uid: fb02eb8f-ba43-4522-b79e-8adfdb7b739c}
    observedGeneration: 1
    phase: Waiting
    plan: [WaitForRecovery]
    policy: default
    recovery: {relapses: 0, startedAt: '2027-01-04T15:44:55.496269Z'}
    rung: WaitForRecovery
    scope:
      gpus: []
      wholeNode: false
    startedAt: '2027-01-04T15:44:08.573851Z'
    summary: Other (notice)
    waiting: {message: 'letting team/gpu-app-1-57b84cb746-t95jd, team/gpu-app-3-7b6ddf9f5b-hsx7z finish', needsPerson: false, reason: JobsFinishing, since: '2027-01-04T15:44:55.496269Z',
      until: '2027-01-04T15:44:57.496269Z'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediationPolicy
  metadata: {name: default}
  spec:
    budget: {maxCordoned: 25%, maxFailuresInARow: 3, maxQuarantined: 10%, maxRepairsPerHour: 30}
    checks: {}
    drain: {blockedAfter: 20s, bystandersFinishWithin: 0s, degradedFinishWithin: 20s, noticePeriod: 20s, onTimeout: Wait, quietFor: 2s, retryAfter: 5s,
      terminationMargin: 2m, timeout: 1h}
    escalation: {lastNode: Approve, replaceNode: false}
    isolation: GPU
    jobs: {askNccl: BeforeRestart, stacks: Always}
    limits: {reboots: 2, rebootsWithin: 7d, recoveries: 3, resets: 3, resetsWithin: 24h, restarts: 3, restartsWithin: 24h}
    loadTest: {afterRepair: false, duration: 5s}
    maintenanceWindows: []
    mode: Observe
    networkTest:
      job:
        template:
          spec:
            automountServiceAccountToken: false
            containers:
            - {image: simulated, name: main}
            terminationGracePeriodSeconds: 2
      timeout: 5m
    nodeSelector:
      matchExpressions: []
      matchLabels: {}
    nodeSignals:
    - condition: {status: 'True', type: VMEventScheduled}
      evict: true
      name: maintenance
      remedy: WaitForRecovery
      severity: Degraded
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
    timers: {agent: 30m, clearFor: 2s, external: 30m, jobRestart: 2s, monitors: 5m, nodeReturn: 2m, reboot: 60s, recheck: 1s, recovery: 30m, reset: 60s,
      retention: 30d, settle: 1s, sharedWithin: 10s, stuckAfter: 5s, verify: 60s, waiting: 1h, yieldFor: 30m}
    topology:
      rack: [nvidia.com/gpu.clique, accelerator.topograph.run/domain, network.topology.nvidia.com/accelerator, topology.k8s.aws/ultraserver-id, oci.oraclecloud.com/host.gpu_memory_fabric_id]
      switch: [fabric.topograph.run/tier-0, network.topology.nvidia.com/leaf, cloud.google.com/gce-topology-subblock, topology.k8s.aws/network-node-layer-3,
        oci.oraclecloud.com/rdma.local_block_id]
  status:
    conditions:
    - {lastTransitionTime: '2027-01-04T16:46:17Z', message: mode Observe, observedGeneration: 1, reason: Active, status: 'True', type: Ready}
    cordoned: 0
    maxCordoned: 4
    maxRepairing: 2
    nodes: 16
    observedGeneration: 1
    operatorNamespace: gpumend
    quarantined: 0
    queued: 0
    repairing: 0
