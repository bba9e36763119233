"""Reads the host's devices from /sys."""
