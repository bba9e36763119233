"""The machine under the agent. Knows nothing of the cluster."""
