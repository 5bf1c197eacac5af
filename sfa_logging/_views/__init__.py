"""Presenting runs: the HTML report, the Markdown bundle and the OpenTelemetry export."""
