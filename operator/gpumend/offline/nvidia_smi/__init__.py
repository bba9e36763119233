"""The output of nvidia-smi, one form to a file, turned into the readings that NVML gives."""
