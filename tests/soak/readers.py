"""What goes on beside the agents. Each function is one round, and is called again and again."""

import json
import random
from collections import Counter
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from tests.soak.ground import KEPT_MB, SECRET


def read(ground, before):
    seen = Counter((one.session_id, one.run_id) for one in ground.history.find())
    ground.check(max(seen.values(), default=1) == 1, "a reader saw a run twice")
    ground.check(before <= seen.keys(), f"a reader lost sight of {before - seen.keys()}")
    before.update(seen)
    ground.ask("stats")


def prune(ground, is_half_over):
    """In the second half, it deletes no run, but still searches the store for unneeded files."""
    condition = ["--max-size", f"{KEPT_MB * 0.9}MB"]
    if is_half_over.is_set():
        condition = ["--older-than", "1d"]
    for report in ground.ask("prune", *condition):
        ground.count("runs deleted by `prune`", len(report["runs"]))


class Viewer:
    def __init__(self, ground):
        self.ground, self.choose = ground, random.Random(0)
        self.stderr = ground.root / "view"  # A pipe could fill up.
        with open(self.stderr, "w") as file:
            view = "-m sfa_logging view --no-browser"
            self.process = ground.start(ground.python, *view.split(), stderr=file)
        self.address = self.process.stdout.readline().strip()

    def get(self, path, *statuses):
        try:
            response = build_opener(ProxyHandler({})).open(self.address + path, timeout=120)
        except HTTPError as error:
            response = error
        with response:
            body = response.read().decode()
        self.ground.count(f"answers of the viewer with status {response.status}")
        self.ground.check(
            response.status in statuses, f"view {path}: {response.status} {body[:99]}"
        )
        self.ground.check(SECRET not in body, f"view {path} shows the secret")
        return json.loads(body) if "after" in path and response.status == 200 else {}

    def look(self):
        """Open sessions that are starting, and those that are being pruned or are long gone."""
        sessions = self.ground.sessions
        new, old, any_ = map(self.choose.choice, (sessions[-8:], sessions[-75:][:25], sessions))
        self.get("?after=0", 200)
        for session in (new, old, any_):
            self.get(f"session?id={session}", 200, 404)
            self.get(f"details?id={session}", 200, 404)
        self.get(f"compare?id={new}&id={old}", 200, 404)
        status = self.get("session?id=resident&after=0", 200).get("status")
        self.ground.check(status == "running", f"the viewer has the resident as {status}")

    def close(self):
        self.process.terminate()
        stderr = self.stderr.read_text()
        self.ground.check("Traceback" not in stderr, f"view: {stderr[:3000]}")
