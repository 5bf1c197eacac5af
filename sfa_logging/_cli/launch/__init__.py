"""Running a user's program so that it behaves just as it would on its own."""
