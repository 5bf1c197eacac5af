"""One self-contained HTML page of a session, or of the recent history."""
