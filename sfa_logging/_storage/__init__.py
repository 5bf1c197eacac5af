"""The stored formats: the execution log with its rotation, the journal and the run model."""
