# Written by gpumend 0.1.0 in its sandbox. Never edit; add a file for each release that changes a format.
holds: ['{"remediation":"gpu-7-0950dc","labels":{"nvidia.com/gpu-driver-upgrade.skip":{"set":"true"},"remediation.medik8s.io/exclude-from-remediation":{"set":"true"}},"annotations":{"cluster-autoscaler.kubernetes.io/scale-down-disabled":{"set":"true"},"karpenter.sh/do-not-disrupt":{"set":"true"}},"monitors":{"nvidia.com/gpu.deploy.device-plugin":{"was":"true","set":"false"}}}',
  '{"remediation":"gpu-7-0950dc","labels":{"nvidia.com/gpu-driver-upgrade.skip":{"set":"true"},"remediation.medik8s.io/exclude-from-remediation":{"set":"true"}},"annotations":{"cluster-autoscaler.kubernetes.io/scale-down-disabled":{"set":"true"},"karpenter.sh/do-not-disrupt":{"set":"true"}}}',
  '{"remediation":"gpu-7-0950dc","tried":"ResetGPU","labels":{"nvidia.com/gpu-driver-upgrade.skip":{"set":"true"},"remediation.medik8s.io/exclude-from-remediation":{"set":"true"}},"annotations":{"cluster-autoscaler.kubernetes.io/scale-down-disabled":{"set":"true"},"karpenter.sh/do-not-disrupt":{"set":"true"}}}',
  '{"remediation":"gpu-7-7822db","tried":"Quarantine"}']
objects:
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-7-0950dc}
  spec:
    gpus: []
    nodeName: gpu-7
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    admittedAt: '2026-12-25T07:48:54.756096Z'
    baseline:
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {model: NVIDIA A40 (simulated), pci: '0000:07:00', resettable: true, serial: 0001976705029, state: Faulty, uuid: GPU-75d22005-c34f-52c0-90d9-99882d568881, vbios: 00.00.00.00.01}
      - {model: NVIDIA A40 (simulated), pci: '0000:17:00', resettable: true, serial: '0003661154670', state: OK, uuid: GPU-da38c96e-e6f5-5a5c-acee-ed1f12722891, vbios: 00.00.00.00.01}
    bootID: 96e639e3-7acc-4114-8cb7-f752180d8ddc
    conditions:
    - {lastTransitionTime: '2026-12-25T07:48:54Z', message: waiting for team/serve-gpu-7-68fc4d76b9-9cc7w to leave, observedGeneration: 1, reason: PodsLeaving, status: Unknown, type: Succeeded}
    - {lastTransitionTime: '2026-12-25T07:48:54Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2026-12-25T07:48:54.756096Z'
    drain: {startedAt: '2026-12-25T07:48:54.756096Z'}
    evictedPods:
    - {gpus: 1, name: serve-gpu-7-68fc4d76b9-9cc7w, namespace: team, owner: Deployment/serve-gpu-7, state: Evicting, uid: aea73d5b-f8b7-4484-94a8-49b51497758a}
    faults:
    - bootID: 96e639e3-7acc-4114-8cb7-f752180d8ddc
      count: 3
      evidence: ['NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).']
      firstSeen: '2026-12-25T07:48:54.508000Z'
      id: 0000:07:00/GspTimeout/119
      kind: GspTimeout
      lastSeen: '2026-12-25T07:48:54.508536Z'
      message: 'Xid 119: The GPU''s system processor (GSP) did not answer the driver'
      pci: 0000:07:00
      process: nv-hostengine
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
      xid: 119
    - bootID: 96e639e3-7acc-4114-8cb7-f752180d8ddc
      count: 1
      evidence: ['NVRM: Rate limiting GSP RPC error prints for GPU at PCI:0000:07:00 (printing 1 of every 30).  The GPU likely needs to be reset.']
      firstSeen: '2026-12-25T07:48:54.508000Z'
      id: 0000:07:00/GspTimeout/rate-limit
      kind: GspTimeout
      message: GSP timeouts go on, and the driver has stopped logging each one
      pci: 0000:07:00
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
    mode: Enforce
    observedGeneration: 1
    phase: Draining
    plan: [ResetGPU, RebootNode, Quarantine]
    policy: default
    rung: ResetGPU
    startedAt: '2026-12-25T07:48:54.756096Z'
    summary: GspTimeout (Xid 119) on 0000:07:00
    waiting: {message: waiting for team/serve-gpu-7-68fc4d76b9-9cc7w to leave, needsPerson: false, reason: PodsLeaving, since: '2026-12-25T07:48:54.756096Z', until: '2026-12-25T08:48:54.756096Z'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-7-0950dc}
  spec:
    gpus: []
    nodeName: gpu-7
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    admittedAt: '2026-12-25T07:48:54.756096Z'
    baseline:
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {model: NVIDIA A40 (simulated), pci: '0000:07:00', resettable: true, serial: 0001976705029, state: Faulty, uuid: GPU-75d22005-c34f-52c0-90d9-99882d568881, vbios: 00.00.00.00.01}
      - {model: NVIDIA A40 (simulated), pci: '0000:17:00', resettable: true, serial: '0003661154670', state: OK, uuid: GPU-da38c96e-e6f5-5a5c-acee-ed1f12722891, vbios: 00.00.00.00.01}
    bootID: 96e639e3-7acc-4114-8cb7-f752180d8ddc
    checks: {orderID: verify-fd3984c9-1a2ac2cb165, startedAt: '2026-12-25T07:48:59.877308Z'}
    conditions:
    - {lastTransitionTime: '2026-12-25T07:48:54Z', message: the agent is checking the GPUs, observedGeneration: 1, reason: Checks, status: Unknown, type: Succeeded}
    - {lastTransitionTime: '2026-12-25T07:48:54Z', message: '', observedGeneration: 1, reason: 'No', status: 'False', type: NeedsPerson}
    cordonedAt: '2026-12-25T07:48:54.756096Z'
    evictedPods:
    - {gpus: 1, name: serve-gpu-7-68fc4d76b9-9cc7w, namespace: team, owner: Deployment/serve-gpu-7, state: Evicted, uid: aea73d5b-f8b7-4484-94a8-49b51497758a}
    - {gpus: 1, name: serve-gpu-7-68fc4d76b9-kd6bg, namespace: team, owner: Deployment/serve-gpu-7, state: Evicted, uid: 0b05141d-6a47-4322-a699-6b8a392c30f1}
    faults:
    - bootID: 96e639e3-7acc-4114-8cb7-f752180d8ddc
      count: 3
      evidence: ['NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).']
      firstSeen: '2026-12-25T07:48:54.508000Z'
      id: 0000:07:00/GspTimeout/119
      kind: GspTimeout
      lastSeen: '2026-12-25T07:48:54.508536Z'
      message: 'Xid 119: The GPU''s system processor (GSP) did not answer the driver'
      pci: 0000:07:00
      process: nv-hostengine
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
      xid: 119
    - bootID: 96e639e3-7acc-4114-8cb7-f752180d8ddc
      count: 1
      evidence: ['NVRM: Rate limiting GSP RPC error prints for GPU at PCI:0000:07:00 (printing 1 of every 30).  The GPU likely needs to be reset.']
      firstSeen: '2026-12-25T07:48:54.508000Z'
      id: 0000:07:00/GspTimeout/rate-limit
      kind: GspTimeout
      message: GSP timeouts go on, and the driver has stopped logging each one
      pci: 0000:07:00
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
    - {bootID: 96e639e3-7acc-4114-8cb7-f752180d8ddc, count: 1, firstSeen: '2026-12-25T07:48:55.663000Z', id: '0000:07:00/Hung/nvml', kind: Hung, message: 'The driver does not answer: NVML missed its deadline',
      pci: '0000:07:00', remedy: ResetGPU, severity: Critical, source: Probe}
    mode: Enforce
    observedGeneration: 1
    phase: Verifying
    plan: [RebootNode, Quarantine]
    policy: default
    rung: RebootNode
    startedAt: '2026-12-25T07:48:54.756096Z'
    steps:
    - bootID: 96e639e3-7acc-4114-8cb7-f752180d8ddc
      deadline: '2026-12-25T07:49:55.905557Z'
      evidence:
        kernelLines: ['NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build', 'NVRM: GPU at PCI:0000:07:00: GPU-75d22005-c34f-52c0-90d9-99882d568881', 'NVRM: Xid (PCI:0000:07:00):
            119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: GPU0 RPC history (CPU -> GSP):',
          'NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nvidia-smi, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: Xid (PCI:0000:07:00):
            119, pid=4127, name=python3, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: Rate limiting GSP RPC error prints
            for GPU at PCI:0000:07:00 (printing 1 of every 30).  The GPU likely needs to be reset.']
        nvml: []
        processes: ['team/serve-gpu-7-68fc4d76b9-kd6bg on 0000:17:00']
      finishedAt: '2026-12-25T07:48:57.062973Z'
      gpus: ['0000:07:00']
      message: nvidia-smi could not reset the GPU
      orderID: resetgpu-fd3984c9-1a2ac2ca1e1
      outcome: Failed
      rung: ResetGPU
      startedAt: '2026-12-25T07:48:55.905557Z'
      targetUID: c9a720e9-e37e-4f7d-9138-feffedfb4214
    - bootID: 96e639e3-7acc-4114-8cb7-f752180d8ddc
      deadline: '2026-12-25T07:49:57.850970Z'
      evidence:
        kernelLines: ['NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build', 'NVRM: GPU at PCI:0000:07:00: GPU-75d22005-c34f-52c0-90d9-99882d568881', 'NVRM: Xid (PCI:0000:07:00):
            119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: GPU0 RPC history (CPU -> GSP):',
          'NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nvidia-smi, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: Xid (PCI:0000:07:00):
            119, pid=4127, name=python3, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: Rate limiting GSP RPC error prints
            for GPU at PCI:0000:07:00 (printing 1 of every 30).  The GPU likely needs to be reset.']
        nvml: []
        processes: []
      gpus: []
      message: ''
      orderID: rebootnode-fd3984c9-1a2ac2ca97a
      outcome: Running
      rung: RebootNode
      startedAt: '2026-12-25T07:48:57.850970Z'
      targetUID: c9a720e9-e37e-4f7d-9138-feffedfb4214
    summary: GspTimeout (Xid 119) on 0000:07:00
    waiting: {message: the agent is checking the GPUs, needsPerson: false, reason: Checks, since: '2026-12-25T07:48:59.877308Z', until: '2026-12-25T07:49:59.877308Z'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuHealth
  metadata: {name: gpu-7}
  spec:
    fence:
      faults:
      - {firstSeen: '2026-12-25T07:48:54.508000Z', id: '0000:07:00/GspTimeout/119'}
      - {firstSeen: '2026-12-25T07:48:54.508000Z', id: '0000:07:00/GspTimeout/rate-limit'}
      - {firstSeen: '2026-12-25T07:48:55.663000Z', id: '0000:07:00/Hung/nvml'}
      id: fd3984c9-0870-4a0b-9c01-656be2800bc0-579
    order:
      action: ResetGPU
      bootID: a5d53876-1b10-4501-8501-79130ec4be9e
      expires: '2026-12-25T07:50:01.722489Z'
      gpus: ['0000:07:00']
      id: resetgpu-4989e414-1a2ac2cb89a
      reason: GspTimeout (Xid 119) on 0000:07:00, GpuRemediation gpu-7-16ac2c
  status:
    agent:
      actions: [RebootNode, ResetGPU, Verify]
      simulated: true
      version: 0.1.0
    bootID: a5d53876-1b10-4501-8501-79130ec4be9e
    conditions:
    - {lastTransitionTime: '2026-12-25T07:49:01Z', message: 'GspTimeout (Xid 119) on 0000:07:00', reason: GspTimeout, status: 'False', type: Healthy}
    driver: {state: Ready, version: simulated}
    faults:
    - bootID: a5d53876-1b10-4501-8501-79130ec4be9e
      count: 3
      evidence: ['NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).']
      firstSeen: '2026-12-25T07:49:01.147000Z'
      id: 0000:07:00/GspTimeout/119
      kind: GspTimeout
      lastSeen: '2026-12-25T07:49:01.147277Z'
      message: 'Xid 119: The GPU''s system processor (GSP) did not answer the driver'
      pci: 0000:07:00
      process: nv-hostengine
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
      xid: 119
    - bootID: a5d53876-1b10-4501-8501-79130ec4be9e
      count: 1
      evidence: ['NVRM: Rate limiting GSP RPC error prints for GPU at PCI:0000:07:00 (printing 1 of every 30).  The GPU likely needs to be reset.']
      firstSeen: '2026-12-25T07:49:01.147000Z'
      id: 0000:07:00/GspTimeout/rate-limit
      kind: GspTimeout
      message: GSP timeouts go on, and the driver has stopped logging each one
      pci: 0000:07:00
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
    gpuCount: 2
    gpus:
    - {model: NVIDIA A40 (simulated), pci: '0000:07:00', resettable: true, serial: 0001976705029, state: Faulty, uuid: GPU-75d22005-c34f-52c0-90d9-99882d568881, vbios: 00.00.00.00.01}
    - {model: NVIDIA A40 (simulated), pci: '0000:17:00', resettable: true, serial: '0003661154670', state: OK, uuid: GPU-da38c96e-e6f5-5a5c-acee-ed1f12722891, vbios: 00.00.00.00.01}
    logPosition: 6
    order:
      action: ResetGPU
      bootID: a5d53876-1b10-4501-8501-79130ec4be9e
      evidence:
        kernelLines: ['NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build', 'NVRM: GPU at PCI:0000:07:00: GPU-75d22005-c34f-52c0-90d9-99882d568881', 'NVRM: Xid (PCI:0000:07:00):
            119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: GPU0 RPC history (CPU -> GSP):',
          'NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nvidia-smi, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: Xid (PCI:0000:07:00):
            119, pid=4127, name=python3, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: Rate limiting GSP RPC error prints
            for GPU at PCI:0000:07:00 (printing 1 of every 30).  The GPU likely needs to be reset.']
        nvml: []
        processes: []
      id: resetgpu-4989e414-1a2ac2cb89a
      message: GspTimeout (Xid 119) on 0000:07:00, GpuRemediation gpu-7-16ac2c
      state: Started
      time: '2026-12-25T07:49:01.808850Z'
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediation
  metadata: {name: gpu-7-7822db}
  spec:
    gpus: []
    nodeName: gpu-7
    reason: ''
    step: ResetGPU
    trigger: Fault
  status:
    admittedAt: '2026-12-25T07:49:05.869582Z'
    baseline:
      devices: {nvidia.com/gpu: 2}
      driverVersion: simulated
      gpus:
      - {model: NVIDIA A40 (simulated), pci: '0000:07:00', resettable: true, serial: 0001976705029, state: Faulty, uuid: GPU-75d22005-c34f-52c0-90d9-99882d568881, vbios: 00.00.00.00.01}
      - {model: NVIDIA A40 (simulated), pci: '0000:17:00', resettable: true, serial: '0003661154670', state: OK, uuid: GPU-da38c96e-e6f5-5a5c-acee-ed1f12722891, vbios: 00.00.00.00.01}
    bootID: 4efc5123-7655-4639-a87d-46bb602d5283
    conditions:
    - {lastTransitionTime: '2026-12-25T07:49:07Z', message: 'RebootNode Skipped: repeat limit: 2 in 7d already, and the policy allows 2', observedGeneration: 1, reason: NoStepLeft, status: 'False', type: Succeeded}
    - {lastTransitionTime: '2026-12-25T07:49:07Z', message: 'RebootNode Skipped: repeat limit: 2 in 7d already, and the policy allows 2. Then: `kubectl gpumend release gpu-7`', observedGeneration: 1, reason: Release,
      status: 'True', type: NeedsPerson}
    cordonedAt: '2026-12-25T07:49:05.869582Z'
    failedAt: '2026-12-25T07:49:07.249960Z'
    faults:
    - bootID: 4efc5123-7655-4639-a87d-46bb602d5283
      count: 3
      evidence: ['NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).']
      firstSeen: '2026-12-25T07:49:05.812000Z'
      id: 0000:07:00/GspTimeout/119
      kind: GspTimeout
      lastSeen: '2026-12-25T07:49:05.812407Z'
      message: 'Xid 119: The GPU''s system processor (GSP) did not answer the driver'
      pci: 0000:07:00
      process: nv-hostengine
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
      xid: 119
    - bootID: 4efc5123-7655-4639-a87d-46bb602d5283
      count: 1
      evidence: ['NVRM: Rate limiting GSP RPC error prints for GPU at PCI:0000:07:00 (printing 1 of every 30).  The GPU likely needs to be reset.']
      firstSeen: '2026-12-25T07:49:05.812000Z'
      id: 0000:07:00/GspTimeout/rate-limit
      kind: GspTimeout
      message: GSP timeouts go on, and the driver has stopped logging each one
      pci: 0000:07:00
      remedy: ResetGPU
      severity: Critical
      source: KernelLog
    - {bootID: 4efc5123-7655-4639-a87d-46bb602d5283, count: 1, firstSeen: '2026-12-25T07:49:07.054000Z', id: '0000:07:00/Hung/nvml', kind: Hung, message: 'The driver does not answer: NVML missed its deadline',
      pci: '0000:07:00', remedy: ResetGPU, severity: Critical, source: Probe}
    finishedAt: '2026-12-25T07:49:07.249960Z'
    message: 'RebootNode Skipped: repeat limit: 2 in 7d already, and the policy allows 2'
    mode: Enforce
    observedGeneration: 1
    phase: Quarantined
    plan: []
    policy: default
    reason: NoStepLeft
    rung: Quarantine
    startedAt: '2026-12-25T07:49:05.869582Z'
    steps:
    - bootID: 4efc5123-7655-4639-a87d-46bb602d5283
      deadline: '2026-12-25T07:50:06.046114Z'
      evidence:
        kernelLines: ['NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build', 'NVRM: GPU at PCI:0000:07:00: GPU-75d22005-c34f-52c0-90d9-99882d568881', 'NVRM: Xid (PCI:0000:07:00):
            119, pid=4127, name=nv-hostengine, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: GPU0 RPC history (CPU -> GSP):',
          'NVRM: Xid (PCI:0000:07:00): 119, pid=4127, name=nvidia-smi, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: Xid (PCI:0000:07:00):
            119, pid=4127, name=python3, Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18).', 'NVRM: Rate limiting GSP RPC error prints
            for GPU at PCI:0000:07:00 (printing 1 of every 30).  The GPU likely needs to be reset.']
        nvml: []
        processes: []
      finishedAt: '2026-12-25T07:49:07.201567Z'
      gpus: ['0000:07:00']
      message: nvidia-smi could not reset the GPU
      orderID: resetgpu-842da3ff-1a2ac2cc97e
      outcome: Failed
      rung: ResetGPU
      startedAt: '2026-12-25T07:49:06.046114Z'
      targetUID: c9a720e9-e37e-4f7d-9138-feffedfb4214
    - finishedAt: '2026-12-25T07:49:07.249960Z'
      gpus: []
      message: 'repeat limit: 2 in 7d already, and the policy allows 2'
      outcome: Skipped
      rung: RebootNode
      startedAt: '2026-12-25T07:49:07.249960Z'
    - finishedAt: '2026-12-25T07:49:07.249960Z'
      gpus: ['0000:07:00']
      message: 'RebootNode Skipped: repeat limit: 2 in 7d already, and the policy allows 2'
      outcome: Succeeded
      rung: Quarantine
      startedAt: '2026-12-25T07:49:07.249960Z'
    summary: GspTimeout (Xid 119) on 0000:07:00
    waiting: {message: 'RebootNode Skipped: repeat limit: 2 in 7d already, and the policy allows 2. Then: `kubectl gpumend release gpu-7`', needsPerson: true, reason: Release, since: '2026-12-25T07:49:07.249960Z'}
- apiVersion: gpumend.dev/v1alpha1
  kind: GpuRemediationPolicy
  metadata: {name: default}
  spec:
    budget: {maxCordoned: 100%, maxFailuresInARow: 3, maxQuarantined: 10%, maxRepairing: 4, maxRepairsPerHour: 30}
    checks: {}
    drain: {blockedAfter: 20s, bystandersFinishWithin: 0s, degradedFinishWithin: 4h, onTimeout: Wait, quietFor: 2s, retryAfter: 5s, terminationMargin: 2s, timeout: 1h}
    escalation: {lastNode: Approve, replaceNode: false}
    limits: {reboots: 2, rebootsWithin: 7d, resets: 3, resetsWithin: 24h, restarts: 3, restartsWithin: 24h}
    maintenanceWindows: []
    mode: Enforce
    nodeSelector:
      matchExpressions: []
      matchLabels: {}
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
    timers: {agent: 30m, external: 30m, monitors: 5m, nodeReturn: 2m, reboot: 60s, recheck: 1s, reset: 60s, retention: 30d, settle: 1s, stuckAfter: 5s, verify: 60s, waiting: 1h, yieldFor: 30m}
  status:
    actingSince: '2026-12-25T07:48:49Z'
    conditions:
    - {lastTransitionTime: '2026-12-25T07:48:53Z', message: mode Enforce, observedGeneration: 1, reason: Active, status: 'True', type: Ready}
    cordoned: 1
    maxCordoned: 3
    maxRepairing: 4
    nodes: 3
    observedGeneration: 1
    operatorNamespace: gpumend
    quarantined: 0
    queued: 0
    repairing: 1
