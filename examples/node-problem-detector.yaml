# The conditions that node-problem-detector takes from the kernel log. A tenant can set the first three, with a volume
# or with a blocked process that it has named docker. So these cordon the node, and ask before they evict and reboot.
# A fatal hardware error lets jobs finish, and quarantines the node.
#
# This is part of a policy: it adds signals to yours, whose mode, nodes and other signals stay as they are.
# For a policy other than the chart's, change the name here and below. Without --server-side, kubectl can drop fields.
#   kubectl get gpupolicy default && kubectl apply --server-side --field-manager=node-problem-detector -f node-problem-detector.yaml
apiVersion: gpumend.dev/v1alpha1
kind: GpuRemediationPolicy
metadata: {name: default}
spec:
  nodeSignals:
    - {name: kernel-deadlock, condition: {type: KernelDeadlock}, severity: Critical, remedy: RebootNode, needsApproval: true}
    - {name: read-only-disk, condition: {type: ReadonlyFilesystem}, severity: Critical, remedy: RebootNode, needsApproval: true}
    - {name: xfs-shutdown, condition: {type: XfsShutdown}, severity: Critical, remedy: RebootNode, needsApproval: true}
    - {name: fatal-hardware-error, condition: {type: CperHardwareErrorFatal}, remedy: Quarantine}
