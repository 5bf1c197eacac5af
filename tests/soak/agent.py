"""A short agent for the soak run: ``agent.py TICKET ENDING MANNER``."""

import atexit
import os
import resource
import signal
import subprocess
import sys
import time

import sfa_logging

ticket, ending, manner = sys.argv[1:]
atexit.register(
    os.write, 1, b"the logger is done\n"
)  # Registered before its callback, so run after.
if manner == "few descriptors":
    resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
sfa_logging.configure(agent="soak")
if manner == "green":
    import gevent.monkey

    gevent.monkey.patch_all()
run = sfa_logging.current_run()
run.set_input(ticket)
secret = os.environ["SOAK_API_KEY"]


def call():
    with sfa_logging.invocation(f"{ticket}/call"):
        run.info("the key is %s", secret)


with run.node("work", type="react"), run.step("think"):
    with run.llm("some-model", request=f"use {secret}") as answer:
        answer.set_output("done", input_tokens=10, output_tokens=2, cost=0.001)
    if manner == "green":
        gevent.spawn(call).get()
    elif manner != "forks":
        call()
    elif child := os.fork():
        os.waitpid(child, 0)
    else:
        call()
        os._exit(0)
    print("the key is", secret, flush=True)

    if ending == "subagent":
        subprocess.run([sys.executable, __file__, f"{ticket}/child", "return", "plain"], check=True)
    elif ending == "on request":
        sys.stdin.read()
    elif ending == "exception":
        raise RuntimeError(secret)
    elif ending == "sys.exit":
        sys.exit(3)
    elif ending == "message":
        sys.exit("no luck")
    elif ending == "os._exit":
        os._exit(4)
    elif ending == "no descriptor":
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        while True:
            os.open(os.devnull, os.O_RDONLY)
    elif ending.startswith("SIG"):
        while True:  # Busy, so that the signal finds the logger at work.
            with run.tool("poll", secret):
                time.sleep(0.001)
