"""What LLM requests and replies mean: wire formats, messages and prices.

The only file that this folder reads or writes is the cache of rates.
"""
