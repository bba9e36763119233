"""Asks NCCL's status port (RAS) inside a pod."""
