"""A run as it happens: `Run`, its spans, its recorder, its start and its end."""
