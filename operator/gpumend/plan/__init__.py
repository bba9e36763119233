"""What to do about one node, and whether the fleet has room for it. No I/O."""
