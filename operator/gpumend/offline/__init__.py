"""What `gpumend analyze` reads: saved logs, nvidia-smi output, recordings and the output of jobs."""
