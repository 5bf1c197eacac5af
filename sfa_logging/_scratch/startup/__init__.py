"""This folder is on PYTHONPATH in a scratch copy, so it has only what starts its guard."""
