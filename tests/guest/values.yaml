image: {registry: localhost, pullPolicy: Never}
# The one node has one emulated CPU.
operator: {replicas: 1}
agent: {forceRebootAfter: 100s}
policy:
  spec:
    mode: Enforce
    escalation: {lastNode: Allow}
    drain: {blockedAfter: 30m}
    limits: {resets: 10}
    timers: {settle: 5s, clearFor: 5s}
