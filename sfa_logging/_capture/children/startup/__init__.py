"""A recorded process puts this folder on PYTHONPATH, so it holds nothing but `sitecustomize`."""
