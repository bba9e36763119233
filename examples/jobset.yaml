# A JobSet that restarts as a whole after a hang or a hardware fault. Only its own errors spend maxRestarts.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: train}
spec:
  failurePolicy:
    maxRestarts: 3
    rules:
      - name: notOurFault
        action: RestartJobSetAndIgnoreMaxRestarts
        onJobFailureReasons: [PodFailurePolicy]
  replicatedJobs:
    - name: workers
      template:
        spec:
          completions: 4
          parallelism: 4
          backoffLimit: 0
          podFailurePolicy:
            rules:
              - action: FailJob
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
