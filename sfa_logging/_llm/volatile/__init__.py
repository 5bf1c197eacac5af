"""What may differ between two requests that ask the same, which a replay and `diff` both go by.

`sections` takes a request apart: it sets bookkeeping and meaningless order aside, and says where
each text came from, as one of `origins`. `scanner` finds the values of each of the `kinds` in a
text. `rules` lists which of them may change, by their origin. To add a rule, start there.
"""
