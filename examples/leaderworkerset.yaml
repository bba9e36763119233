# Two copies of a model, each on two nodes. A hang or a hardware fault restarts one group, and the other serves on.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: serve}
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    restartPolicy: RecreateGroupOnPodRestart
    workerTemplate:
      spec:
        nodeSelector: {pool: inference}
        containers:
          - name: serve
            image: YOUR_IMAGE
            resources: {limits: {nvidia.com/gpu: 8}}
