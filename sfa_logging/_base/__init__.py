"""Leaves: settings, files, locks, values and masking. Imports no other layer."""
