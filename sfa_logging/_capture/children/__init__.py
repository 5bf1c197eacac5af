"""Reaching the processes that a recorded program starts, whether or not they have a handler."""
