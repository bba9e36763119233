"""Whether a node is healthy again after a step."""
