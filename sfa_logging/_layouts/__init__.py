"""Layouts: optional folders that present the events of a recorded run as files."""
