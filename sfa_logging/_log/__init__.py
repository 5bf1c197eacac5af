"""The execution log as it is stored: its archives, its entries, and searching it."""
