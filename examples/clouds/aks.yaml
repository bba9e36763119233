# AKS sets one condition for a freeze of a few seconds and for a redeployment that is days ahead. So the node is
# cordoned while it lasts, and nothing is evicted. A notice that outlasts timers.recovery asks for a person.
#
# This is part of a policy: it adds signals to yours, whose mode, nodes and other signals stay as they are.
# For a policy other than the chart's, change the name here and below. Without --server-side, kubectl can drop fields.
#   kubectl get gpupolicy default && kubectl apply --server-side --field-manager=aks -f aks.yaml
apiVersion: gpumend.dev/v1alpha1
kind: GpuRemediationPolicy
metadata: {name: default}
spec:
  nodeSignals:
    - {name: maintenance, condition: {type: VMEventScheduled}, evict: false}
