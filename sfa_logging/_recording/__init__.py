"""What records one run: its recorder, its events, and all that is attached to them."""
