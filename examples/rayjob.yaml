# A RayJob that runs again on a new cluster if it fails. An eviction and its own errors spend backoffLimit alike.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: train}
spec:
  entrypoint: python train.py
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    # A head without a GPU stays when a hung job is restarted, so a program that replaces lost workers needs no retry.
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: head
              image: YOUR_IMAGE
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            nodeSelector: {pool: training}
            containers:
              - name: worker
                image: YOUR_IMAGE
                resources: {limits: {nvidia.com/gpu: 8}}
