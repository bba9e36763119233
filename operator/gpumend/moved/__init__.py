"""Keeps every released Python name importable from where it was, with a DeprecationWarning."""
