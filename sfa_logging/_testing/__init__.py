"""What `sfa_logging.testing` and the pytest plugin share."""
