# values.schema.json refuses any key that is not here. `make generate` makes docs/reference/values.md of it.

image:
  # Host and path in front of the repository. global.imageRegistry does the same from a parent chart.
  registry: ""
  repository: gpumend
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The GpuRemediationPolicy named "default". It belongs to Helm: change it here, not with kubectl.
policy:
  create: true
  spec:
    # Observe records what it would do. Approve cordons, then asks. Enforce acts.
    mode: Observe

agent:
  # What the agent may do to its node, whatever a policy says. Any action implies Verify, the checks after a repair.
  # An empty list installs a watch-only gpumend, whose operator can neither cordon nor evict.
  actions: [ResetGPU, RebootNode]
  # Give every node this many pretend GPUs and leave the host alone, to try gpumend on kind. 0 is off.
  simulatedGPUs: 0
  # Where on the host the NVIDIA driver is. Empty looks in the usual places.
  driverRoot: ""
  # The kubelet's --root-dir. Empty looks in the usual places.
  kubeletRoot: ""
  # The container runtime's socket, which says on which ports servers listen. Empty looks in the usual places.
  runtimeSocket: ""
  # A program on the host, with its arguments, that replaces `systemctl reboot`.
  # On Bottlerocket, whose SELinux policy keeps pods from systemd: [apiclient, reboot].
  rebootCommand: []
  # For the agent's container. containerd ignores them, because the container is privileged.
  seLinuxOptions: {}
  # A reboot that has not happened by then is forced. "never" turns that off.
  forceRebootAfter: 10m
  # Read GPM counters on Hopper and later. Older cards are never asked.
  gpm: true
  # Read the Python stacks of pods whose GPUs stand still. Without them, fewer hangs are found or proven.
  readStacks: true
  # When stuck utilization is reported. The policy says when it is acted on.
  stuckAfter: 5m
  # Set one to false to switch that check off, which also drops its faults.
  checks:
    # Xids, SXids, PCIe and host memory errors, NIC firmware, and crashes or lock-ups in a driver.
    kernel-log: true
    # A driver that hangs, a lost GPU, memory repair, NVLinks that are down, and a GPU that is stuck or lags.
    nvml: true
    # An InfiniBand or RoCE port that is down, flapping, slower than it was, or missing. Of EFA, only the last.
    rdma: true
    # A GPU whose clock is cut for heat or by the power brake.
    slowdown: true
    # A Fabric Manager that ran and has stopped. A process of that name in an unprivileged pod does not count.
    fabric-manager: true
    # An NVLink fabric with degraded bandwidth, unhealthy routes, a recovery or a wrong configuration.
    fabric-health: true
    # NVLinks to a switch that are down on every GPU of the node, as when a rack's switch tray fails.
    switch-links: true
    # A GPU under load that has fewer PCIe lanes than it once had.
    pcie-width: true
    # PCIe and NVLink error counters that rise fast.
    error-rates: true
    # A GPU or its memory above the card's own highest operating temperature.
    temperature: true
    # Wrong results or low speed under load. It runs only when it is asked for.
    load-test: true
  # RDMA devices that jobs do not use, by name (mlx5_2) or PCI address (0000:3c:00.0).
  # Management NICs, NVSwitch bridges and virtual functions are left out without this.
  ignoreRDMA: []

  # With both empty, the agent runs on nodes that carry a well-known NVIDIA label. Either one replaces that rule.
  nodeSelector: {}
  affinity: {}
  # A broken node collects taints, and the agent has to stay through all of them.
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  # No memory limit: the driver's share of a CUDA context differs widely between cards and releases.
  # While a load test runs, it takes about 250 MiB more for each GPU.
  resources:
    requests: {cpu: 10m, memory: 128Mi}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  podLabels: {}
  podAnnotations: {}
  extraEnv: []
  serviceAccount: {create: true, name: "", annotations: {}}

operator:
  # One leads, the others stand by.
  replicas: 2
  # Rights that only some policies need.
  permissions:
    # drain.onTimeout: DeletePods or DeletePodsOnFaultyGPU
    deletePods: false
    # escalation.replaceNode
    deleteNodes: false
    # escalation.external
    externalRemediation: false
    # checks.job and networkTest.job
    checkJobs: false
    # isolation: GPU
    deviceTaints: false
  # Where kured keeps its lock. kured's chart puts it in its release's namespace, on the DaemonSet RELEASE-kured,
  # or on RELEASE if that contains "kured".
  kured:
    namespace: kube-system
    daemonSet: kured
    lockAnnotation: weave.works/kured-node-lock

  nodeSelector: {}
  # Empty prefers nodes without GPUs, and a different node for each replica.
  affinity: {}
  # The operator must be able to start on a node that it holds, or nothing would ever release that node.
  tolerations:
    - {key: gpumend.dev/unhealthy, operator: Exists}
    - {key: node.kubernetes.io/unschedulable, operator: Exists}
    - {key: nvidia.com/gpu, operator: Exists}
  priorityClassName: system-cluster-critical
  # Enough for 5,000 nodes. Add 18 KB for each further one.
  resources:
    requests: {cpu: 50m, memory: 192Mi}
  # On OpenShift, set runAsUser and runAsGroup to null.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  podLabels: {}
  podAnnotations: {}
  extraEnv: []
  serviceAccount: {create: true, name: "", annotations: {}}

# text, or json for one object a line.
logFormat: text

notifications:
  # A Secret in the release's namespace whose key "urls" holds one Apprise URL a line.
  secretName: ""

monitoring:
  # A PodMonitor for the Prometheus Operator. Give it the labels that your Prometheus selects on.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # A PrometheusRule with the alerts.
  alerts:
    enabled: false
    labels: {}
    # Your copy of docs/runbook.md. Each alert links to its section there.
    runbookURL: ""
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {}

rbac:
  create: true
  # ClusterRoles for people (viewer, on-call, approver), bound to nobody.
  userRoles: true

admissionPolicy:
  # Confines each agent to its own node, orders to the operator, and approvals to approvers.
  # Of a GpuHealth's status, the operator may then write only the conditions.
  create: true
  # More user names that may write orders, such as an operator that runs outside the cluster.
  extraOperators: []

# Jobs that run with the operator's placement.
hooks:
  # Upgrades the CRDs before an upgrade, since Helm itself never upgrades a CRD.
  upgradeCRDs: true
  # Before an uninstall: gpumend cleanup.
  cleanup: true

# A ResourceQuota that admits the system priority classes here. GKE demands one; auto makes it there, and
# under a bare `helm template`, which knows nothing of the cluster.
priorityQuota: auto
