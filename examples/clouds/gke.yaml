# GKE announces maintenance days ahead, with its time. The node is cordoned early enough for its jobs to get
# drain.degradedFinishWithin, and what still runs is evicted an hour before that time. Set leadTime to begin earlier.
# The other two signals mean that the node is about to stop, and evict at once.
#
# This is part of a policy: it adds signals to yours, whose mode, nodes and other signals stay as they are.
# For a policy other than the chart's, change the name here and below. Without --server-side, kubectl can drop fields.
#   kubectl get gpupolicy default && kubectl apply --server-side --field-manager=gke -f gke.yaml
apiVersion: gpumend.dev/v1alpha1
kind: GpuRemediationPolicy
metadata: {name: default}
spec:
  nodeSignals:
    - {name: maintenance-scheduled, label: {key: cloud.google.com/scheduled-maintenance-time}}
    - {name: maintenance-ongoing, label: {key: cloud.google.com/active-node-maintenance, value: ONGOING}, severity: Critical}
    - {name: terminating, taint: {key: cloud.google.com/impending-node-termination}, severity: Critical}
