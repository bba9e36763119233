"""The reconciler for one node, and the API calls that it makes."""
