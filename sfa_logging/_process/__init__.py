"""The interpreter around a run: how it ends, where it came from, and its imports."""
