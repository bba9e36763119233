"""What the child processes that load NVIDIA's libraries have in common."""
