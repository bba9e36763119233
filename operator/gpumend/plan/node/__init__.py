"""The planner for one node's repair. `decide` is the way in."""
