apiVersion: v1
kind: ConfigMap
metadata: {name: stalled, namespace: tenant}
data:
  # Stands in for the file of PyTorch's in which a rank waits.
  c10d: |
    import time
    def barrier():
        time.sleep(3600)
  train: |
    import os, time
    from torch.distributed.distributed_c10d import barrier
    if os.environ["RANK"] == "1":
        time.sleep(3600)
    barrier()
---
apiVersion: batch/v1
kind: Job
metadata: {name: stalled, namespace: tenant}
spec:
  template:
    metadata:
      labels: {app: stalled}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 2
      automountServiceAccountToken: false
      dnsPolicy: Default
      containers:
        - name: ranks
          image: $IMAGE
          command: [sh, -c, "for n in 0 1; do RANK=$$n python /app/train.py 3<>/dev/nvidia0 & done; wait"]
          env:
            - {name: WORLD_SIZE, value: "2"}
            - {name: PYTHONPATH, value: /app/site-packages}
          # As the restricted Pod Security level asks.
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts: [{name: code, mountPath: /app}]
      volumes:
        - name: code
          configMap:
            name: stalled
            items:
              - {key: train, path: train.py}
              - {key: c10d, path: site-packages/torch/distributed/distributed_c10d.py}
