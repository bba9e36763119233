# A TrainJob that restarts as a whole after a hang or a hardware fault. Only its own errors spend maxRestarts.
# The stock runtimes have no failure policy, so this one has a runtime of its own.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-restarts
  labels: {trainer.kubeflow.org/framework: torch}
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template:
    spec:
      failurePolicy:
        maxRestarts: 3
        rules:
          - name: notOurFault
            action: RestartJobSetAndIgnoreMaxRestarts
            onJobFailureReasons: [PodFailurePolicy]
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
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
                    - name: node
                      image: YOUR_IMAGE
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: train}
spec:
  runtimeRef: {kind: TrainingRuntime, name: torch-restarts}
  trainer:
    numNodes: 4
    resourcesPerNode: {limits: {nvidia.com/gpu: 8}}
