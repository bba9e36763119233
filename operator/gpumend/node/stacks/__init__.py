"""Reads Python stacks with py-spy, in a child process that is confined like the tenant's own."""
