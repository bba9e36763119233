"""Finds GPUs that hang, repairs their node, and gives it back."""

from gpumend.moved import importer

__version__ = "0.1.0"

importer.install()
