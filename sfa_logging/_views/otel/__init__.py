"""Sending runs to an OpenTelemetry backend, as traces."""
