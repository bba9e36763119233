"""The loop between a Host and its GpuHealth."""
