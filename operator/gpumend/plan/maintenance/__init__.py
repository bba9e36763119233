"""Planned work across the fleet: whose turn it is. `plan.node` takes one node through its turn."""
