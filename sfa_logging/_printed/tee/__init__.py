"""Copying stdout and stderr into a file while they still reach their reader.

A `Tee` uses one of two copiers. `relay_copier` starts the process in `relay`, and `thread_copier`
is for where there can be no such process. Both redirect `descriptors` and write an `output_log`.
`streams` sees to Python's stream objects.
"""
