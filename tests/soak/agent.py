"""A short agent for the soak run: ``agent.py TICKET ENDING``."""

import os
import signal
import subprocess
import sys
import time

import sfa_logging

ticket, ending = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
sfa_logging.configure(agent="soak")
run = sfa_logging.current_run()
run.set_input(ticket)
secret = os.environ["SOAK_API_KEY"]

with run.node("work", type="react"), run.step("think"):
    with run.llm("some-model", request=f"use {secret}") as call:
        call.set_output("done", input_tokens=10, output_tokens=2, cost=0.001)
    with sfa_logging.invocation(f"{ticket}/call"):
        run.info("the key is %s", secret)
    print("the key is", secret, flush=True)

    if ending == "subagent":
        subprocess.run([sys.executable, __file__, f"{ticket}/child", "return"], check=True)
    elif ending == "exception":
        raise RuntimeError(secret)
    elif ending == "sys.exit":
        sys.exit(3)
    elif ending == "message":
        sys.exit("no luck")
    elif ending == "os._exit":
        os._exit(4)
    elif ending.startswith("SIG"):
        while True:  # Busy, so that the signal finds the logger at work.
            with run.tool("poll", secret):
                time.sleep(0.001)
