"""The one phase machine, for faults, requests and planned work. `story` is where to start."""
