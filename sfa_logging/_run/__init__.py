"""A recorded run as it happens: its start, its spans and messages, and its workers."""
