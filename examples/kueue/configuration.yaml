# Part of Kueue's own configuration. A job whose replacement pod finds no node is queued again, and frees its other GPUs.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
waitForPodsReady:
  timeout: 30m
  recoveryTimeout: 10m   # longer than it takes a replacement pod to become ready
