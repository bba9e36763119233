"""Resets a GPU or reboots the machine. Nothing outside this package changes the host."""
