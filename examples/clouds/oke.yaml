# This needs the labeler of Oracle's oci-hpc-oke stack. Its notice has no time, and clears when the maintenance begins.
# So the node is cordoned until it has rebooted, and nothing is evicted. After timers.recovery it asks for a person.
# If the maintenance is called off: kubectl gpumend release NODE
#
# This is part of a policy: it adds signals to yours, whose mode, nodes and other signals stay as they are.
# For a policy other than the chart's, change the name here and below. Without --server-side, kubectl can drop fields.
#   kubectl get gpupolicy default && kubectl apply --server-side --field-manager=oke -f oke.yaml
apiVersion: gpumend.dev/v1alpha1
kind: GpuRemediationPolicy
metadata: {name: default}
spec:
  nodeSignals:
    - {name: maintenance, condition: {type: oci.oraclecloud.com/MaintenanceFault}, evict: false, untilReboot: true}
