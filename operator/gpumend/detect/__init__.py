"""Kernel lines and telemetry in, findings out. No I/O."""
