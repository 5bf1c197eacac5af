"""The execution log as it is stored: its lock and archives, its entries, and searching it."""
