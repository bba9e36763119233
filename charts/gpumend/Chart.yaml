apiVersion: v2
name: gpumend
description: Finds GPUs that hang, repairs their node, and gives it back
type: application
version: 0.3.0
appVersion: 0.3.0
# Admission policies, and tokens that name their pod's node, both arrived in 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, nvidia, xid, remediation, node-health]
