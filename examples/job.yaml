# A Job that starts again after a hang or a hardware fault, and fails only for an error of its own.
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # Not backoffLimit: with that, the wait for new pods doubles with every pod that is evicted.
  backoffLimitPerIndex: 0
  maxFailedIndexes: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
          - {type: gpumend.dev/GpuFault, status: "True"}
  template:
    spec:
      nodeSelector: {pool: training}
      restartPolicy: Never
      containers:
        - name: train
          image: YOUR_IMAGE
          resources: {limits: {nvidia.com/gpu: 8}}
