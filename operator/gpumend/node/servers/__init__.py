"""Reaches the ports on which a pod's processes listen."""
