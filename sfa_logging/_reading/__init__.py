"""Asking what ran: History, the command line, the report and the exporter."""
