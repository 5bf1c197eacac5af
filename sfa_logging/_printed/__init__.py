"""Printed output: copying it as the program runs, storing it, and reading it back."""
