import json
import sys

import pytest
from playwright.sync_api import expect

from sfa_logging._views.report.pool import ALL_TEXT, LONGEST_TEXT
from sfa_logging._views.report.session_file import MOST_ROWS
from tests.support.browser import IS_FIREFOX
from tests.support.llm_server import LlmServer, Reply
from tests.support.pages import RECORD, chosen, copied_by, row, tile
from tests.support.records import append, record

LEAD = """
    import subprocess, sys
    with run.node("research"), run.step("Look it up"):
        with run.llm("model-a", [{"role": "user", "content": "Which river?"}]) as call:
            call.set_output("The Nile", input_tokens=1200, output_tokens=34, cost=0.25)
        with run.tool("delegate", {"topic": "rivers"}) as tool:
            run.warning("handing over")
            subprocess.run([sys.executable, "worker.py"], env=run.child_env())
            tool.set_output(["nothing found"])
    subprocess.run([sys.executable, "plain.py"], env={**run.child_env(), "SFA_LOGGING_RECORD": "0"})
"""
WORKER = """
    with run.llm("model-b") as call:
        call.set_output("", input_tokens=100, output_tokens=6, cost=0.5)
    with run.tool("parse"):
        {}["length"]
"""
NAMES = ["lead", "research", "Look it up", "model-a", "delegate", "worker", "model-b", "parse"]
NAMES += ["plain"]


@pytest.fixture
def team(sandbox):
    sandbox.agent(WORKER, "worker.py")
    sandbox.agent("run.set_output('only a line')", "plain.py")
    assert sandbox.run(LEAD, name="lead.py", env=RECORD).returncode == 0


def outline(page):
    return [
        (item.locator(".name").inner_text(), int(item.get_attribute("aria-level")))
        for item in page.get_by_role("treeitem").all()
    ]


def test_the_timeline_nests_processes_with_their_failures_tokens_and_cost(team, visit):
    page = visit("last")
    assert outline(page) == list(zip(NAMES, [1, 2, 3, 4, 4, 5, 6, 6, 2], strict=True))
    expect(page.locator(".row.failure .name")).to_have_text(["worker", "parse"])
    expect(tile(page, "Runs")).to_have_text("3 1 failed")
    expect(tile(page, "Tokens in")).to_have_text("1,300")
    expect(tile(page, "Cost")).to_have_text("$0.7500")
    costs = {name: row(page, name).locator(".cost").inner_text() for name in NAMES}
    assert [costs[name] for name in ("lead", "research", "delegate", "model-a", "plain")] == [
        *("$0.7500", "$0.7500", "$0.5000", "$0.2500", "")
    ]


def test_a_click_opens_messages_arguments_results_and_tracebacks(team, visit):
    page = visit("last")
    details = page.get_by_label("Details")
    expect(chosen(page)).to_have_text("parse")
    expect(details.locator(".block.error")).to_have_text("KeyError: 'length'")
    expect(details.locator(".traceback")).to_contain_text('{}["length"]')
    row(page, "model-a").click()
    expect(details.locator("pre")).to_have_text(["Which river?", "The Nile"])
    row(page, "delegate").click()
    expect(details.locator("h3")).to_have_text(["Arguments", "Result", "Log"])
    expect(details.locator("pre")).to_contain_text(["rivers", "nothing found", "handing over"])
    row(page, "plain").click()
    expect(details).to_contain_text("only a line")
    page.reload()
    expect(chosen(page)).to_have_text("plain")


def test_a_captured_call_shows_its_conversation(sandbox, visit):
    code = """
        import openai
        ask = openai.OpenAI().chat.completions.create
        messages = [{"role": "user", "content": "Find x"}]
        reply = ask(model="first", messages=messages).choices[0].message
        result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "x is 4"}
        ask(model="second", messages=[*messages, reply, result])
    """
    with LlmServer() as server:
        server.script(Reply(tool_calls=[("search", {"q": "x"})]), "It is 4")
        sandbox.run(code, env={**server.env, **RECORD})
    page = visit("last")
    row(page, "second").click()
    labels = ["user", "assistant calls search", "search returns", "assistant"]
    expect(page.locator(".block b")).to_have_text(labels)
    expect(page.locator(".block pre")).to_have_text(["Find x", "q: x", "x is 4", "It is 4"])
    expect(tile(page, "Cost")).to_have_text("unknown")


def test_bars_lie_at_their_times_and_can_be_zoomed(sandbox, visit):
    append(sandbox.log, record("go-lead/ts-helper", 5, 7.5), record("go-lead", 0, 10))
    page = visit("session")

    def place():
        track, bar = (row(page, "ts-helper").locator(part) for part in (".track", ".bar"))
        whole, box = track.bounding_box(), bar.bounding_box()
        return [(box["x"] - whole["x"]) / whole["width"], box["width"] / whole["width"]]

    assert place() == pytest.approx([0.5, 0.25], abs=0.01)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("z")
    assert place() == pytest.approx([0, 1], abs=0.01)
    page.get_by_role("button", name="Reset zoom").click()
    ruler = page.locator("#ticks").bounding_box()
    page.mouse.move(ruler["x"] + ruler["width"] / 2, ruler["y"] + 5)
    page.mouse.down()
    page.mouse.move(ruler["x"] + ruler["width"], ruler["y"] + 5)
    page.mouse.up()
    assert place() == pytest.approx([0, 0.5], abs=0.01)


def test_the_keyboard_does_everything(team, visit):
    page = visit("last")
    for key, name in [
        ("Home", "lead"),
        ("ArrowDown", "research"),
        ("ArrowLeft", "research"),
        ("ArrowDown", "plain"),
        ("n", "worker"),
        ("n", "parse"),
        ("ArrowLeft", "worker"),
        ("End", "plain"),
    ]:
        page.keyboard.press(key)
        expect(chosen(page)).to_have_text(name)
    page.keyboard.press("Escape")
    expect(page.get_by_label("Details")).to_be_hidden()
    page.keyboard.press("/")
    page.keyboard.type("the nile")
    expect(page.locator(".row .name")).to_have_text(NAMES[:4])
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Details")).to_be_focused()
    expect(page.get_by_label("Details").locator("h2")).to_have_text("model-a")


def test_rows_can_be_folded_and_narrowed_to_failures(team, visit):
    page = visit("last")
    page.get_by_role("button", name="Collapse all").click()
    expect(page.locator(".row .name")).to_have_text(["lead", "research", "plain"])
    page.get_by_role("button", name="Failures only").click()
    expect(page.locator(".row:not(.context) .name")).to_have_text(["worker", "parse"])
    expect(page.locator("#count")).to_have_text("2 of 9 rows")


@pytest.mark.skipif(IS_FIREFOX, reason="its driver cannot set the preferred colour scheme")
def test_the_page_follows_the_colour_scheme_and_can_switch(team, visit):
    def brightness(page):
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    light, dark = (visit("last", color_scheme=scheme) for scheme in ("light", "dark"))
    assert brightness(dark) < 50 < 200 < brightness(light)
    dark.locator("#theme").click()
    assert brightness(dark) == brightness(light)


def test_a_narrow_screen_needs_no_sideways_scrolling(team, visit):
    page = visit("last", width=360, height=740)
    expect(page.get_by_label("Details")).to_be_hidden()
    row(page, "parse").click()
    expect(page.get_by_label("Details")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="Close").click()
    expect(row(page, "parse").locator(".bar")).to_be_in_viewport()


def test_logged_text_stays_text(sandbox, visit):
    markup = "</script><!--<script><img src=x onerror=alert(1)>{{ 7*7 }}&amp;"
    code = """
        import sys
        text = sys.argv[1]
        run.set_agent(text, text)
        with run.llm(text, [{"role": text, "content": text + "\\x1b[31m\\u202e"}]):
            raise ValueError(text)
    """
    sandbox.run(code, markup, env={**RECORD, "SFA_SESSION_ID": markup})
    page = visit("last")
    expect(page.locator("h1")).to_have_text(markup)
    expect(page.locator(".heading code")).to_have_text(markup)
    expect(page.locator(".row .name")).to_have_text([markup] * 2)
    expect(page.locator(".block").last).to_have_text(markup * 2 + r"\x1b[31m\u202e")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)


def test_a_parent_without_a_line_and_an_unmasked_line_are_shown_safely(sandbox, visit):
    leak = "postgres://me:hunter2hunter2@db/x \ud800"
    child = record("gone/child", exitCode=2, outputSummary=leak, meta={"password": "hunter2"})
    append(sandbox.log, child)
    page = visit("last")
    assert outline(page) == [("gone", 1), ("child", 2)]
    expect(row(page, "gone").locator(".badge")).to_have_text("missing")
    expect(page.locator(".block.error")).to_contain_text("postgres://me:***@db/x")
    assert "hunter2" not in page.content()


@pytest.mark.skipif(sys.platform == "win32", reason="kills by signal")
def test_running_and_killed_runs_show_what_was_in_progress(sandbox, visit):
    code = "with run.tool('wait'): print(flush=True); input()"
    process = sandbox.start(sandbox.python, sandbox.agent(code), env=RECORD)
    process.stdout.readline()
    expect(visit("last").locator(".row .badge")).to_have_text(["running", "running"])
    process.kill()
    process.wait()
    page = visit("last")
    expect(page.locator(".row .badge")).to_have_text(["killed", "unfinished"])
    expect(tile(page, "Tool calls")).to_have_text("1 1 unfinished")
    expect(row(page, "wait").locator(".bar")).to_be_visible()


def test_past_the_limit_of_rows_failures_stay_and_the_page_says_so(sandbox, visit):
    code = f"""
        for number in range({MOST_ROWS + 8}):
            with run.tool(f"tool {{number}}"): pass
        with run.node("end"), run.tool("last"):
            raise OSError
    """
    sandbox.run(code, env=RECORD)
    page = visit("last")
    expect(page.get_by_role("note")).to_contain_text("11 of 20,011 rows are left out")
    expect(tile(page, "Tool calls")).to_have_text("20,009 1 failed")
    expect(chosen(page)).to_have_text("last")
    assert page.get_by_role("treeitem").count() < 100
    page.keyboard.press("Home")
    expect(row(page, "tool 0")).to_be_in_viewport()


def test_past_the_limits_of_text_the_page_says_what_is_missing(sandbox, visit):
    count = ALL_TEXT // LONGEST_TEXT + 2
    code = f"""
        run.set_input("The task. " * 50)
        texts = [f"{{n}} " + "word " * {LONGEST_TEXT // 4} for n in range({count + 4})]
        for number in range(2):
            with run.tool(f"tool {{number}}", texts[number]): pass
        said = ["Your task. " * 50, *map(str, range(150)), *texts, "Last words. " * 50]
        with run.llm("chat", [{{"role": "user", "content": text}} for text in said]):
            raise OSError("kept")
    """
    sandbox.run(code, env=RECORD)
    page = visit("last")
    details = page.get_by_label("Details")
    expect(page.get_by_role("note")).to_contain_text(["details are left out", "cut to 1,000,000"])
    expect(details.locator(".block.error")).to_have_text("OSError: kept")
    expect(details.locator(".block").last).to_contain_text("Last words.")
    page.get_by_role("button", name="Earlier in the conversation").click()
    texts = details.locator(".user pre")
    expect(texts).to_have_count(count + 156)
    expect(texts.first).to_contain_text("Your task.")
    expect(texts.nth(151)).to_contain_text("left out: the page has reached its limit")
    row(page, "tool 1").click()
    expect(details).to_contain_text("Left out")
    row(page, "agent").click()
    expect(details).to_contain_text("The task.")


def test_a_call_shows_all_that_was_sent_and_answered_with_its_json_to_copy(sandbox, visit):
    dot = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
    dot += "AAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": dot}}
    request = {
        "model": "seer",
        "temperature": 0.25,
        "seed": 2**63 - 1,
        "tools": [{"name": "zoom_in", "input_schema": {"type": "object"}}],
        "messages": [{"role": "user", "content": [image, {"type": "text", "text": "What?"}]}],
    }
    thought = {"type": "thinking", "thinking": "Small and red."}
    reply = {"role": "assistant", "content": [thought, {"type": "text", "text": "A dot."}]}
    sandbox.run(f"with run.llm('seer', {request}) as call: call.set_output({reply})", env=RECORD)
    page = visit("last", permissions=["clipboard-read", "clipboard-write"])
    row(page, "seer").click()
    expect(page.locator(".block img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".block.thinking pre")).to_have_text("Small and red.")
    expect(page.locator("#section-Parameters pre")).to_contain_text(
        ["temperature: 0.25", "zoom_in"]
    )
    for name, value in {"request": request, "reply": reply}.items():
        assert json.loads(copied_by(page.get_by_label(f"Copy the {name} as JSON"))) == value


def test_a_search_marks_the_first_place_and_passes_over_its_repeats(sandbox, visit):
    code = """
        lines = [f"line {n} " + "filler " * 6 for n in range(1800)]
        lines[70], lines[900] = "a Kestrel (rare)", "an osprey"
        messages = [{"role": "user", "content": "Go"}]
        with run.tool("read") as tool:
            tool.set_output("\\n".join(lines))
        messages.append({"role": "tool", "content": "\\n".join(lines)})
        for turn in range(50):
            messages.append({"role": "user", "content": f"plover {turn}."})
            with run.llm(f"call {turn}", messages): pass
    """
    sandbox.run(code, env=RECORD)
    page = visit("last")
    for text, name in [("Kestrel (", "read"), ("osprey", "read"), ("plover 7.", "call 7")]:
        page.get_by_role("searchbox").fill(text.lower())
        expect(page.locator(".row:not(.context) .name")).to_have_text([name])
        expect(page.locator("mark")).to_have_text(text)
        expect(page.locator("mark")).to_be_in_viewport()
    page.get_by_role("searchbox").fill("kestrel")
    page.get_by_role("button", name=" characters").click()
    expect(page.locator(".block pre")).to_contain_text("line 1799")


def test_ordinary_text_is_as_written_and_runs_in_its_own_direction(sandbox, visit):
    persian = "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645."
    text = f"\U0001f469\u200d\U0001f4bb 12\xa0kg\n{persian}"
    sandbox.run(f"run.set_output({text!a})", env=RECORD)
    shown = visit("last").locator(".block pre")
    assert shown.text_content() == text
    first, last = shown.evaluate(
        """({ firstChild: text }, length) => [length, 1].map((back) => {
            const range = new Range();
            range.setStart(text, text.length - back);
            range.setEnd(text, text.length - back + 1);
            return range.getBoundingClientRect().x;
        })""",
        len(persian),
    )
    assert last < first


def test_the_address_is_the_view(team, visit):
    page = visit("last")
    page.get_by_role("searchbox").fill("model")
    page.get_by_label("Order").select_option("Dearest first")
    page.get_by_role("tree").press("ArrowDown")
    page.keyboard.press("z")
    page.reload()
    expect(page.locator(".row .name")).to_have_text(["model-b", "model-a"])
    expect(chosen(page)).to_have_text("model-a")
    expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()
    page.goto(page.url.partition("#")[0] + "#failures=true")
    expect(page.locator(".row:not(.context) .name")).to_have_text(["worker", "parse"])


def test_it_opens_on_the_cause_and_not_on_what_was_retried(sandbox, visit):
    code = """
        from contextlib import suppress
        with suppress(OSError), run.llm("refused"):
            raise OSError("429")
        with run.llm("answered"): pass
        raise KeyError("choices")
    """
    sandbox.run(code, env=RECORD)
    page = visit("last")
    expect(chosen(page)).to_have_text("agent")
    expect(page.locator(".block.error")).to_have_text("KeyError: 'choices'")


def test_the_dearest_call_and_the_one_in_flight_are_found_at_once(sandbox, visit):
    code = """
        import os
        for turn in range(80):
            with run.step(), run.llm(f"call {turn}") as call:
                call.set_output("", cost=0.5 if turn == 61 else 0.01)
        with run.llm("in flight"):
            os.kill(os.getpid(), 9)
    """
    sandbox.run(code, env=RECORD)
    page = visit("last")
    expect(chosen(page)).to_have_text("in flight")
    expect(row(page, "in flight")).to_contain_text("llm 81in flightunfinishedno end")
    expect(page.locator("#section-Problem")).to_contain_text("the process died")
    page.locator("#ruler").get_by_text("Cost").click()
    expect(chosen(page)).to_have_text("call 61")
    page.get_by_label("Order").select_option("Timeline")
    page.get_by_role("button", name="Failures only").click()
    expect(page.locator(".row .name")).to_have_text(["agent", "in flight"])


def test_figures_and_a_failing_tools_name_are_legible_on_a_laptop(sandbox, visit):
    code = """
        with run.llm("priced") as call:
            call.set_output("", input_tokens=1_234_000, output_tokens=20, cost=0.000027)
        with run.llm("unpriced"): pass
        with run.node("a"), run.node("b"), run.node("c"), run.step(), run.tool("d"), run.step():
            with run.tool("mcp__github__create_pull_request_review_comment"):
                raise OSError
    """
    sandbox.run(code, env=RECORD)
    page = visit("last", width=1280, height=720)
    expect(row(page, "agent").locator(".cost")).to_have_text("$0.000027+")
    faults = page.locator(".row :is(.name, .figure)").evaluate_all(
        """(cells) => cells.filter((cell) => {
            const text = new Range();
            text.selectNodeContents(cell);
            const room = cell.clientWidth - text.getBoundingClientRect().width;
            const isCut = cell.scrollHeight > cell.clientHeight + 2 || room < -1;
            return isCut || (cell.matches(".figure") && room < 6);
        }).map((cell) => cell.textContent)"""
    )
    assert faults == []
