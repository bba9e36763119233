# This needs aws-node-termination-handler, with taintNode and scheduled events switched on. The handler cordons and
# drains the node itself, and does not give back one that another has cordoned first. So gpumend only reports.
#
# This is part of a policy: it adds signals to yours, whose mode, nodes and other signals stay as they are.
# For a policy other than the chart's, change the name here and below. Without --server-side, kubectl can drop fields.
#   kubectl get gpupolicy default && kubectl apply --server-side --field-manager=eks -f eks.yaml
apiVersion: gpumend.dev/v1alpha1
kind: GpuRemediationPolicy
metadata: {name: default}
spec:
  nodeSignals:
    - {name: maintenance, taint: {key: aws-node-termination-handler/scheduled-maintenance}, remedy: None}
