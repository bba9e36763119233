"""The commands that only read: each gathers one structure, and prints it as text or JSON."""
