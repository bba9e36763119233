# Nebius drains and restarts the node itself, so gpumend only reports.
#
# This is part of a policy: it adds signals to yours, whose mode, nodes and other signals stay as they are.
# For a policy other than the chart's, change the name here and below. Without --server-side, kubectl can drop fields.
#   kubectl get gpupolicy default && kubectl apply --server-side --field-manager=nebius -f nebius.yaml
apiVersion: gpumend.dev/v1alpha1
kind: GpuRemediationPolicy
metadata: {name: default}
spec:
  nodeSignals:
    - {name: maintenance, condition: {type: NebiusMaintenanceScheduled}, remedy: None}
