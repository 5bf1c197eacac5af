"""Printed output: copying it as the program runs, storing it, and reading it back.

`tee` copies stdout and stderr into a file, masked. `run_output` owns a run's tees, and puts their
text into the journal at the run's end. `reading` gets it back for commands and pages, and `screen`
turns the raw bytes into what a terminal would have shown.
"""
