"""Rules for what NVML reports."""
