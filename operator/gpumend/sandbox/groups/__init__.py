"""The demo's incidents, one file to a group. `sandbox.demo` has the table of groups."""
