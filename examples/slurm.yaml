# For the nodes of a Slurm cluster that runs on Kubernetes. Label them, or change the selector.
apiVersion: gpumend.dev/v1alpha1
kind: GpuRemediationPolicy
metadata: {name: slurm}
spec:
  mode: Enforce
  priority: 10
  nodeSelector:
    matchLabels: {pool: slurm}
  # A node is held while its jobs finish, which can take days.
  budget: {maxCordoned: "25%"}
  drain:
    # Jobs on a node with a Degraded fault get this long before a person is asked. Use your longest time limit.
    degradedFinishWithin: 2d
    # To end the jobs that still run after some time, set this too, and onTimeout: DeletePods for Slinky's budget.
    # slurmFinishWithin: 3d
