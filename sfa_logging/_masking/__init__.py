"""Keeping secrets out of what is stored, and copying users' values into plain JSON."""
