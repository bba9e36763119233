# An Argo Workflow whose GPU step runs again after an eviction. An eviction and its own errors spend the limit alike.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: train}
spec:
  entrypoint: train
  templates:
    - name: train
      # To Argo a deleted pod is an error, and a crash on a broken GPU is a failure. The default retries only failures.
      retryStrategy: {retryPolicy: Always, limit: 3}
      nodeSelector: {pool: training}
      container:
        image: YOUR_IMAGE
        command: [python, train.py]
        resources: {limits: {nvidia.com/gpu: 8}}
