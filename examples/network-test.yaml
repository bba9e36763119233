# Adds a network test to the chart's policy. It needs the chart's operator.permissions.checkJobs, and the program:
#   kubectl -n gpumend create configmap network-test --from-file=examples/network_test.py
#   kubectl apply --server-side --field-manager=network-test -f examples/network-test.yaml
# Give the pod the PyTorch image, the NICs and the NCCL settings that your training jobs have, or it tests another path.
# The same Job under `checks.job` tests one node's NVLinks after each repair. Add --at-least there.
apiVersion: gpumend.dev/v1alpha1
kind: GpuRemediationPolicy
metadata: {name: default}
spec:
  networkTest:
    job:
      template:
        spec:
          containers:
            - name: test
              image: YOUR_IMAGE
              command: [torchrun, --nproc-per-node=gpu, /test/network_test.py]
              resources:
                limits: {nvidia.com/gpu: 8}
              volumeMounts:
                - {name: test, mountPath: /test}
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - {name: test, configMap: {name: network-test}}
            - {name: shm, emptyDir: {medium: Memory}}
