"""Masking secrets in text: those whose value we know, and those that look like one."""
