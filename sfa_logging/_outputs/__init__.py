"""What users configure: handlers, the formatter, layouts and integrations."""
