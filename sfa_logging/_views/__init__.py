"""Presenting runs: the HTML report, the Markdown bundle, diffs and the OpenTelemetry export."""
