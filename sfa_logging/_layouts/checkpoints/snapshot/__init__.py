"""Keeping the code as it was when the run started."""
