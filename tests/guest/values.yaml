image: {registry: localhost, tag: test, pullPolicy: Never}
# The one node has one emulated CPU.
operator: {replicas: 1}
policy:
  spec:
    escalation: {lastNode: Allow}
    drain: {blockedAfter: 30m}
    limits: {resets: 10}
    timers: {settle: 5s}
