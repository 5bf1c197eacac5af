"""Judging runs by a command: finding the step that broke it, and trying a change on past runs."""
