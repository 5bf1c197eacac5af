"""One Markdown file about a recorded run, to hand to an LLM."""
