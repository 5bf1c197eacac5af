"""A conversation for the soak run: ``talker.py TICKET MANNER``. It prints each answer."""

import sys

from asking import ask

ticket, manner = sys.argv[1:]
if manner == "both":  # The proxy and this process see each call.
    import sfa_logging

    sfa_logging.configure(agent="inner")
messages = []
for turn in range(6):
    ask(messages, ticket, turn)
sys.stdin.read()  # so that a kill is never too late
