"""What users set up besides the execution handler: layouts, the formatter and `configure`."""
