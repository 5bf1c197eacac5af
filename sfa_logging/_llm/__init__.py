"""What LLM requests and replies mean: wire formats, messages and prices. No I/O."""
