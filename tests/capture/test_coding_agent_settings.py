"""What the proxy does so that a coding agent runs as it does alone. Scripts stand in."""

import json

import pytest

pytestmark = [pytest.mark.posix, pytest.mark.warns("no request came to the proxy")]


@pytest.mark.parametrize(
    ("variables", "seen"),
    [
        ({}, "true"),
        ({"ENABLE_TOOL_SEARCH": "false"}, "false"),
        ({"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}, ""),
    ],
)
def test_claude_code_keeps_its_tool_search_where_it_would_have_it(sandbox, variables, seen):
    env = {"ENABLE_TOOL_SEARCH": None, **variables}
    result = sandbox.cli("run", "--proxy", "--", "sh", "-c", "echo $ENABLE_TOOL_SEARCH", env=env)
    assert result.stdout == f"{seen}\n"


def test_an_argument_can_have_a_base_url_and_is_recorded_without_it(sandbox):
    script = 'test "$0" = "url=$OPENAI_BASE_URL" && echo "$1"'
    words = "sh", "-c", script, "url={OPENAI_BASE_URL}", "{HOME}"
    assert sandbox.cli("run", "--proxy", "--", *words).stdout == "{HOME}\n"
    assert "url={OPENAI_BASE_URL}" in sandbox.journals()[0].read_text()


GEMINI = """#!/bin/sh
cd "${GEMINI_CLI_HOME:-$HOME}/.gemini"
cat settings.json && echo more >> GEMINI.md && mkdir tmp && echo saved > tmp/session
"""


@pytest.mark.parametrize("saved", [None, "oauth-personal"])
def test_gemini_cli_signs_in_with_its_key_and_the_users_settings_stay(sandbox, home, saved):
    sandbox.write("gemini", GEMINI).chmod(0o755)
    folder = home / ".gemini"
    folder.mkdir()
    settings = json.dumps({"url": "http://a", "security": {"auth": {"selectedType": saved}}})
    (folder / "settings.json").write_text(f"// mine\n{settings}")
    (folder / "GEMINI.md").write_text("notes\n")
    env = {"GEMINI_API_KEY": "not-a-real-key-1234", "TMPDIR": sandbox.root}

    result = sandbox.cli("run", "--proxy", "--", "./gemini", env=env)

    seen = json.loads(result.stdout.removeprefix("// mine\n"))
    auth = {"selectedType": saved or "gemini-api-key"}
    assert seen == {"url": "http://a", "security": {"auth": auth}}
    kept = [(folder / name).read_text() for name in ("settings.json", "GEMINI.md", "tmp/session")]
    assert kept == [f"// mine\n{settings}", "notes\nmore\n", "saved\n"]
    assert list(sandbox.root.glob("sfa-gemini-*")) == []
