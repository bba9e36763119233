"""The commands that write a request for the operator, or clean up after it."""
