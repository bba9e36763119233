"""Whether an inference server hangs, from its metrics and its connections."""
