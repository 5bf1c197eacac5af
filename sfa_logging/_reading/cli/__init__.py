"""The `sfa-log` command."""
