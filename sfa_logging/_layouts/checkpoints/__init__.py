"""Checkpoints: one folder from which a run can be reconstructed."""
