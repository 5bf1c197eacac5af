"""Recording what libraries do, with no change to the program. Loaded only while recording."""
