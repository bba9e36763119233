"""Turns a repair's status into writes, conditions and Events."""
