"""What each command does: it reads, asks the person, writes a request for the operator, and follows it."""
