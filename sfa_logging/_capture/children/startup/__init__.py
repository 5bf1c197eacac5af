"""This folder is on the PYTHONPATH of children, so it holds only what `sitecustomize` needs."""
