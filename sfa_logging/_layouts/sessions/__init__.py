"""Session folders: every LLM request of a session, ready to be found and sent again."""
