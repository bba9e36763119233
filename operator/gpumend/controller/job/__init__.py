"""The reconciler for jobs, and what it keeps track of."""
