"""Searching and following the execution log and its archives, with no index."""
