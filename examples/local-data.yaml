# A pod whose emptyDir an eviction would erase. It has no GPU, but a reboot evicts every pod of the node.
apiVersion: v1
kind: Pod
metadata:
  name: preprocess
  labels: {app: preprocess}
spec:
  nodeSelector: {pool: research}
  containers:
    - name: preprocess
      image: YOUR_IMAGE
      volumeMounts: [{name: scratch, mountPath: /scratch}]
  volumes: [{name: scratch, emptyDir: {}}]
---
# The reboot waits until the pod has finished, or this is deleted.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: preprocess}
spec:
  selector: {matchLabels: {app: preprocess}}
  minAvailable: 1
