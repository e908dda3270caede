"""The reference data, as the tests load it."""

import sys

from tests.datasets import ABSENT, DATA, available, load, read_table, reference

__all__ = ["DATA", "load", "read_table", "reference", "require_data"]


def require_data():
    """End a benchmark politely if it has nothing to run on."""
    if not available():
        print(f"Skipped: {ABSENT}.")
        sys.exit(0)
