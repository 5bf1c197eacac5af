"""The pages of a session and of the history, as one HTML file or live from a local server."""
