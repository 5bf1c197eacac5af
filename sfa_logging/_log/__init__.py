"""The execution log: its line, writing it among many processes, and searching it."""
