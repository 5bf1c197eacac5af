"""Limits on what the LLM calls of a tree of processes may cost, and on their number."""
