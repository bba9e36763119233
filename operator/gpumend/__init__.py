"""Finds GPUs that hang, repairs their node, and gives it back."""

__version__ = "0.3.0"
