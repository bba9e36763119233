"""Rules for the kernel log, one family of lines to a file."""

from gpumend.detect.kernel.detector import LogDetector

__all__ = ["LogDetector"]
