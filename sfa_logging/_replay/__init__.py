"""Answering LLM calls from the record of an earlier run, and never from the network."""
