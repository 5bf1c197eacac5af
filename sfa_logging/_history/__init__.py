"""Asking what ran: `History`, the tree of a session, and a run's conversation."""
