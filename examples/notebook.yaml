# A notebook that is never evicted without its owner. To let a repair go on, save your work and delete the budget.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: notebook}
spec:
  selector: {matchLabels: {app: notebook}}
  template:
    metadata:
      labels: {app: notebook}
      # A cell that looks stuck is only reported. This does not hold off the repair of a hardware fault.
      annotations: {gpumend.dev/stuck-after: never}
    spec:
      nodeSelector: {pool: research}
      containers:
        - name: notebook
          image: YOUR_IMAGE
          resources: {limits: {nvidia.com/gpu: 1}}
---
# This does: the node stays cordoned, and gpumend asks for a person.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: notebook}
spec:
  selector: {matchLabels: {app: notebook}}
  minAvailable: 1
