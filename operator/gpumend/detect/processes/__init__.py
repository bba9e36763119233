"""Tells from counters in /proc and from Python stacks what the ranks of a pod are doing."""
