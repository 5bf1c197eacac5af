"""Reaching the processes that a recorded program starts, whether or not they have a handler.

A child has no handler if its own code has not set up sfa-logging.
"""
