"""Finds GPUs that hang, repairs their node, and gives it back."""

from gpumend.moved import importer

__version__ = "0.2.0"

importer.install()
