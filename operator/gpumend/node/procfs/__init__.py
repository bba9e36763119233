"""Reads the host's processes from /proc."""
