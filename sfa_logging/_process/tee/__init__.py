"""Copying what the process and its children print into a log, masked."""
