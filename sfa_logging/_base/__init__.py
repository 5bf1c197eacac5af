"""Settings, files, locks, time, diagnostics, and the home of process-wide state."""
