"""Which GPUs and pods a step covers, and what becomes of each pod."""
