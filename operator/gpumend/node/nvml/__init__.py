"""Reads the GPUs through NVML, in a child process."""
