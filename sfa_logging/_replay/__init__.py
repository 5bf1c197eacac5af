"""Answering LLM calls from the journal of an earlier run."""
