"""Keeping the programs that a replay starts from calling a model, though they have no handler."""
