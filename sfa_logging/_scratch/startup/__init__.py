"""This folder is on PYTHONPATH in a scratch copy, so it holds nothing but `sitecustomize`."""
