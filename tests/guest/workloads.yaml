apiVersion: v1
kind: Namespace
metadata:
  name: tenant
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
# Placed as the GPU Operator places its device plugin: by a node label, and tolerating only the GPU taint.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: device-plugin, namespace: tenant}
spec:
  selector:
    matchLabels: {app: device-plugin}
  template:
    metadata:
      labels: {app: device-plugin}
    spec:
      nodeSelector: {nvidia.com/gpu.deploy.device-plugin: "true"}
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      automountServiceAccountToken: false
      dnsPolicy: Default
      containers:
        - name: plugin
          image: $IMAGE
          # NVIDIA's plugin or the stand-in, which reads only GPU_UUID.
          command: [/plugin/plugin]
          env:
            - {name: GPU_UUID, value: GPU-5a1d0c52-7b1e-4f6a-9c3d-2e8f41b7a690}
            # The guest has no NVIDIA container runtime to add the devices to a pod.
            - {name: PASS_DEVICE_SPECS, value: "true"}
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
            - {name: plugin, mountPath: /plugin}
            - {name: driver, mountPath: /driver-root, readOnly: true}
      volumes:
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
        - {name: plugin, hostPath: {path: /opt/device-plugin}}
        - {name: driver, hostPath: {path: /opt/driver}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: trainer, namespace: tenant}
spec:
  selector:
    matchLabels: {app: trainer}
  template:
    metadata:
      labels: {app: trainer}
    spec:
      terminationGracePeriodSeconds: 2
      automountServiceAccountToken: false
      dnsPolicy: Default
      containers:
        - name: trainer
          image: $IMAGE
          command: [sh, -c, "exec sleep infinity 3<>/dev/nvidia0 4<>/dev/nvidia-uvm"]
          resources:
            limits: {nvidia.com/gpu: 1}
