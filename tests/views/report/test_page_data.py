"""What the pages are given, checked without a browser."""

import copy
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx

import sfa_logging
from sfa_logging._history.timeline import timeline
from sfa_logging._history.tree import run_tree
from sfa_logging._journal.finder import RunFinder
from sfa_logging._log.query import Query
from sfa_logging._views.report import changed_files, facts
from sfa_logging._views.report.blocks import field_blocks
from sfa_logging._views.report.live import LiveHistory, LiveSession
from sfa_logging._views.report.pool import ValuePool
from sfa_logging._views.report.search import search_data
from sfa_logging._views.report.sent_rows import SentRows
from sfa_logging._views.report.session import SessionPage
from sfa_logging._views.report.session_file import file_data
from tests.support.llm_calls import recording
from tests.support.pages import RECORD
from tests.support.projects import project, turn  # noqa: F401
from tests.support.records import append, record

POOL = """
    import multiprocessing
    def work(topic):
        with sfa_logging.current_run().llm("model", topic) as call:
            call.set_output("", input_tokens=10, output_tokens=1, cost=0.25)
    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.map(work, ["a heron", "a crane"])
"""


def page_of(sandbox, run):
    finder = RunFinder(str(sandbox.log))
    rows = timeline(finder, [run_tree(finder, run)], with_exchanges=True)
    return file_data(SessionPage(run.session_id, rows))


def test_diffs_are_masked_and_spell_out_direction_controls(project):  # noqa: F811
    key = "sk-ant-api03-" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7" * 3
    with project.recorded() as recorded, turn():
        project.write("settings.py", f'KEY = "{key}"\nadmin = 0  # \u05d0\u2066 \u2069\n')
        project.write("app.py", "gone\n")

    page = page_of(project.sandbox, recorded.run)

    assert key not in json.dumps(page)
    _, settings = page["details"]["files"]["runs"][0]["files"]
    assert '+KEY = "***"' in settings["text"]
    assert r"\u2066 \u2069" in settings["text"]


def test_files_past_the_limits_are_counted_and_damage_is_told(project, monkeypatch):  # noqa: F811
    with project.recorded() as recorded:
        with turn():
            for number in range(4):
                project.write(f"{number}.txt", "text\n")
        with turn():
            (project.path / "0.txt").unlink()
    monkeypatch.setattr(changed_files, "MOST_FILES", 3)
    monkeypatch.setattr(changed_files, "_MOST_DIFFS", 1)

    (run,) = page_of(project.sandbox, recorded.run)["details"]["files"]["runs"]

    summaries = [file["summary"].partition(";")[0] for file in run["files"]]
    assert summaries == ["as it began", "+1 -0", "diff left out"]
    assert run["notices"][0].startswith("Of 4 files, the first 3 are shown")
    with open(project.store.manifest_path(recorded.id), "w") as manifest:
        manifest.write("{}\n")
    (run,) = page_of(project.sandbox, recorded.run)["details"]["files"]["runs"]
    assert (run["files"], run["notices"][0][:25]) == ([], "Not all changes are known")


class Speaker(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: audio/mpeg\r\n\r\n" + b"\xff\xfb" * 600)


def test_an_opaque_call_shows_its_bodies_and_only_the_size_of_bytes(sandbox):
    with HTTPServer(("127.0.0.1", 0), Speaker) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        base_url = f"http://127.0.0.1:{server.server_port}/v1"
        with recording(sandbox, {"OPENAI_BASE_URL": base_url}) as recorded:
            body = {"model": "tts-1", "input": "Good morning"}
            httpx.post(f"{base_url}/audio/speech", json=body, trust_env=False)

    page = page_of(sandbox, recorded.run)

    texts = page["details"]["pool"]
    assert "model: tts-1\ninput: Good morning" in texts
    assert "binary: 1,200 bytes" in texts
    details = page["details"]["rows"][page["rows"][1]["key"]]
    assert [title for title, _ in details["sections"]] == ["Sent", "Received"]
    assert "No wire format reads this request" in str(details["facts"])


def test_workers_are_no_runs_but_their_spend_and_words_are_their_owners(sandbox):
    assert sandbox.run(POOL, env=RECORD).returncode == 0
    finder = RunFinder(str(sandbox.log))
    history = LiveHistory(finder, Query())
    history.advance()

    page = history.data(None)

    (row,) = page["rows"]
    total = json.loads(sandbox.cli("stats", "--json").stdout)["total"]
    assert row["usage"]["costUsd"] == total["costUsd"] == 0.5
    assert list(search_data(finder, "HERON", Query())["runs"]) == [row["key"]]


def test_a_replay_with_a_refused_request_is_not_ok(sandbox):
    append(sandbox.log, record(meta={"replay": {"live": 0, "refused": 1}}))
    history = LiveHistory(RunFinder(str(sandbox.log)), Query())
    history.advance()
    assert [row["status"] for row in history.data(None)["rows"]] == ["refused"]


def test_a_poll_of_a_session_brings_only_the_rows_that_changed(sandbox):
    with recording(sandbox) as recorded:
        run = sfa_logging.current_run()
        for _ in range(50):
            with run.tool("early"):
                pass
        live = LiveSession(RunFinder(str(sandbox.log)), run.session_id)
        live.advance()
        assert len(live.data(None)["rows"]) == 51
        known_version = str(live.version)
        with run.tool("late"):
            pass
    live.advance()

    top, known_rows, late = live.data(known_version)["rows"]

    assert (top["status"], known_rows, late["name"]) == (recorded.run.status, [1, 51], "late")
    assert len(live.data("a version that is forgotten")["rows"]) == 52


def test_a_call_in_flight_is_not_called_unpriced(sandbox):
    with recording(sandbox):
        run = sfa_logging.current_run()
        with run.llm("model") as call:
            call.set_output("", input_tokens=9, output_tokens=1, cost=0.25)
        with run.llm("model"):
            session = LiveSession(RunFinder(str(sandbox.log)), run.session_id).now()
            page = file_data(session)

    figures = {tile.label: tile.figure for tile in page["tiles"]}
    assert (figures["LLM calls"], figures["Tokens in"], figures["Cost"]) == ("2", "9", "$0.2500")
    assert [row.get("cost") for row in page["rows"]] == ["$0.2500", "$0.2500", None]
    assert page["details"]["tokens"]["charts"][0]["total"] == "$0.2500"


def test_a_tab_that_polls_often_does_not_make_the_viewer_forget_a_slower_one():
    sent = SentRows(id_name="id")
    page = {"rows": [{"id": "a"}]}
    sent.without_known_rows(page, 1, None)
    for version in range(2, 50):
        sent.without_known_rows(page, version + 1, str(version))
    assert sent.without_known_rows(page, 51, "1")["rows"] == [[0, 1]]


def test_the_pool_stores_a_list_alike_whatever_lists_came_before_it():
    messages = [{"number": number} for number in range(300)]
    changed = [*messages[:150], {"number": True}, *messages[151:]]
    lists = [messages[:100], messages[:101], messages, changed, messages[:200], messages[7:]]
    pool = ValuePool(is_limited=False)
    indexes = [pool.add(each) for each in lists]

    assert indexes == [pool.add(copy.deepcopy(each)) for each in lists]
    assert len(set(indexes)) == len(lists)


def test_fields_are_shown_without_escapes_and_keep_their_digits():
    logged = r'{"edits": [{"old": "a\nb", "new": ""}], "id": 12345678901234567890, "x": 1.50}'

    (block,) = field_blocks(logged)

    lines = ["edits:", "  - old:", "      a", "      b", '    new: ""', "id: 12345678901234567890"]
    assert block["text"].split("\n") == [*lines, "x: 1.50"]
    assert block["original"] == logged
    for unchanged in ('{\n  "name": "a file"\n}', "[not JSON]", "[" * 100_000):
        assert field_blocks(unchanged)[0]["text"] == unchanged


def test_direction_controls_stay_only_where_right_to_left_text_needs_them():
    hebrew = "\u202b\u05e9\u05dc\u05d5\u05dd\u202c"
    shown = facts.visible(f"{hebrew}\n\u202bplain\u202c\n\u05d0\u202eexe.txt")
    assert shown.split("\n") == [hebrew, r"\u202bplain\u202c", "\u05d0" + r"\u202eexe.txt"]
    assert re.fullmatch(f"{hebrew}\\\\n", facts.one_line(f"{hebrew}\n"))
