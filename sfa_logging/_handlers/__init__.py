"""What users set up: the handlers, the formatter and `configure`."""
