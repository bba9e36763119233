"""Runs kernels through libcuda, in a child process."""
