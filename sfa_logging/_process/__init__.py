"""All that touches the interpreter: exit, signals, forks, patches and the standard streams."""
