"""The run as it happens: its context, its spans, and how the process ends."""
