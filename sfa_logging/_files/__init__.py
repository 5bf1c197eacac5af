"""The files of a run: looking at the work folder, the store, and getting a past state back."""
