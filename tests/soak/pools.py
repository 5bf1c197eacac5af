"""Pools of workers that are recorded, perhaps killed and resumed, and then replayed offline."""

import signal

from tests.soak.jobs import Job

QUESTIONS = 18
WORKERS = 3


class PoolJob(Job):
    def do(self):
        start_method = self.choose.choice(("fork", "spawn", "forkserver"))
        process = self.start("first", "mapper.py", self.ticket, start_method)
        is_killed = self.choose.random() < 0.6
        if is_killed:
            heard = self.read_answers(process, self.choose.randrange(WORKERS + 1, QUESTIONS // 2))
            number = self.choose.choice((signal.SIGKILL, signal.SIGTERM))
            heard += self.kill("first", process, number, whole_group=True)
            self.ground.count("pools killed")
        else:
            heard = self.finish("first", process, "mapper")
        (top,) = [run for run in self.runs("first") if not run.is_worker]
        with self.keeping(top.run_id):
            in_flight = WORKERS if is_killed else 0
            _, recorded = self.account_for_calls("first", in_flight)
            is_whole = is_killed or sorted(recorded) == sorted(heard)
            self.ground.check(is_whole, f"{top.run_id} heard {heard}, and recorded {recorded}")
            self.ground.count("calls of workers recorded once", len(recorded))
            self.replay(top.run_id, recorded, is_live=is_killed)

    def replay(self, run_id, recorded, is_live):
        """Check that each recorded answer is given again, and only the others are asked for."""
        flags = ["--live"] if is_live else []
        process = self.start_command("again", "replay", run_id, *flags)
        _, stderr = process.communicate(timeout=300)
        if is_live and "the resume parts from its record" in stderr:
            # It waits only 3 seconds for the worker that would use the recorded answers.
            self.ground.check(not self.model.said_to[self.session("again")], stderr)
            self.ground.expected.append((f"{self.session('again')}/mapper", 1))
            self.ground.count("resumes of a pool that stopped for a slow worker, and sent nothing")
            return
        heard = self.finish("again", process, "mapper")
        replayed, live = self.account_for_calls("again", in_flight=0)
        is_same = sorted(replayed) == sorted(recorded)
        self.ground.check(is_same, f"{run_id} had {recorded}, and its replay gave {replayed}")
        is_whole = len(heard) == QUESTIONS and sorted(heard) == sorted(replayed + live)
        self.ground.check(is_whole, f"the replay of {run_id} heard {heard}, not {replayed + live}")
        self.ground.count("calls answered from a record", len(replayed))
