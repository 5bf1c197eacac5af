"""Copying stdout and stderr into a file while they still reach their reader."""
