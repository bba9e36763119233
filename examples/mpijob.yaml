# An MPIJob whose launcher starts again until its workers are back. The program's own errors are retried as often.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: train}
spec:
  slotsPerWorker: 8
  # Each start of the launcher that misses a worker counts, so the default of 6 lasts only minutes.
  runPolicy: {backoffLimit: 30}
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      restartPolicy: OnFailure  # In kubeflow.org/v1 the default is Never.
      template:
        spec:
          containers:
            - name: launcher
              image: YOUR_IMAGE
              command: [mpirun, python, train.py]
    Worker:
      replicas: 4
      template:
        spec:
          nodeSelector: {pool: training}
          containers:
            - name: worker
              image: YOUR_IMAGE
              resources: {limits: {nvidia.com/gpu: 8}}
