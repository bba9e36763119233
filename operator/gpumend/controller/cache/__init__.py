"""The operator's copy of the cluster, and the watches that keep it current."""
