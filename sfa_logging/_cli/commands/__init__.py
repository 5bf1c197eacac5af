"""One module for each command, with `EXAMPLES`, `add_arguments(parser)` and `run(args)`."""
