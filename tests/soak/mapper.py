"""A pool of workers for the soak run: ``mapper.py TICKET START_METHOD``. It prints each answer."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from asking import ask

import sfa_logging


def ask_alone(ticket, turn):
    ask([], ticket, turn)


if __name__ == "__main__":
    ticket, start_method = sys.argv[1:]
    sfa_logging.configure(agent="mapper", max_calls=100)
    with ProcessPoolExecutor(3, multiprocessing.get_context(start_method)) as pool:
        list(pool.map(partial(ask_alone, ticket), range(18)))
