"""Planned work across the fleet: whose turn it is. `plan.node.planned` takes one node through its turn."""
