"""A saved kernel log, back to the messages that the agent would have read."""
