"""The journal of a recorded run: its events, its file, and the model that they fold into."""
