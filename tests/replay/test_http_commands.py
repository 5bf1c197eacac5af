"""A replay holds back the writes of curl, wget and gh, as it does those of Python.

`pay.example` is a made-up name, which each command leads to the test's own server. The `gh` here is
a script that only notes its arguments.
"""

import os
import shlex

import pytest

from sfa_logging._replay.http_commands import requests_in_script, requests_of
from sfa_logging._replay.side_effects import may_change_something, name_of_request
from tests.support.any_server import any_server
from tests.support.programs import require
from tests.support.scratches import RECORD, bash, counts, record_commands, write_shell_agent


def writes_among(requests):
    return ", ".join(name_of_request(one) for one in requests if may_change_something(one))


@pytest.mark.parametrize(
    ("command", "writes"),
    [
        ("curl -fsSL https://a.example/x -o out.json", ""),
        ("curl -G -d q=1 https://a.example", ""),
        ("curl -H 'X: -d' -Xhead https://a.example", ""),
        ("curl --version", ""),
        ("curl -d https://a.example -e https://b.example http://localhost:1/x", ""),
        ("curl --max-time 2.5 --json {} -o out 127.0.0.1:1", ""),
        ("curl -T a file:///tmp/b", ""),
        ("curl -sXDELETE https://a.example/1", "DELETE to a.example"),
        ("curl --silent a.example/x --data-raw -5", "POST to a.example"),
        ("curl -sF a=@b --url https://a.example http://[::1]/", "POST to a.example"),
        ("curl -T a sftp://a.example/ ftp://b.example/", "PUT to a.example, PUT to b.example"),
        ("curl -d a -K options", "POST to unknown-host"),
        ("wget -nv -qO- https://a.example", ""),
        ("wget --post-data=a https://a.example", "POST to a.example"),
        ("wget --method put https://a.example", "PUT to a.example"),
        ("gh --version", ""),
        ("gh pr -R me/shop view 3 --json title", ""),
        ("gh pr create --help", ""),
        ("gh auth git-credential get", ""),
        ("gh search issues crash", ""),
        ("gh api -X GET search/issues -f q=crash", ""),
        ("gh api graphql -f 'query={viewer {login}}'", ""),
        ("gh api graphql -f 'query=mutation {addStar}'", "POST to github.com"),
        ("gh api graphql -F query=@file", "POST to github.com"),
        ("gh api repos/me/shop/issues -f title=list", "POST to github.com"),
        ("gh api --hostname a.example --method DELETE x", "DELETE to a.example"),
        ("gh pr create --title list", "POST to github.com"),
        ("gh some-extension", "POST to github.com"),
    ],
)
def test_which_command_lines_write(command, writes, monkeypatch):
    monkeypatch.delenv("GH_HOST", raising=False)
    program, *arguments = shlex.split(command)
    assert writes_among(requests_of(program, arguments)) == writes
    script = f"echo curl -d a b.example\ncd x && /usr/bin/{command} | cut -d x\nls -d b.example"
    assert writes_among(requests_in_script(script)) == writes


@pytest.fixture
def shop(sandbox):
    """A server, and a `curl` command line for it under another name than loopback's."""
    require("curl")
    with any_server() as shop:
        address = f"pay.example:{shop.server_port}"
        shop.curl = f"curl -s --noproxy '*' --resolve {address}:127.0.0.1 http://{address}"
        yield shop


def paths(shop):
    return " ".join(request.path for request in shop.requests)


@pytest.mark.posix
def test_only_a_write_beyond_loopback_is_held_back(project, sandbox, server, shop, may_mount):
    gh = sandbox.write("../bin/gh", f'#!/bin/sh\necho "$@" >> {sandbox.root}/gh-calls\n')
    gh.chmod(0o755)
    sandbox.env["PATH"] = f"{gh.parent.resolve()}{os.pathsep}{os.environ['PATH']}"
    commands = [
        f"command -v curl gh; {shop.curl}/read -o /dev/null; gh pr list",
        f"echo task | curl -s --noproxy '*' -d @- {shop.url}/local -o /dev/null",
        f'(env -i PATH="$PATH" {shop.curl}/pay -d 5; gh pr merge) > /dev/null 2>&1',
    ]
    record_commands(sandbox, server, *commands)
    shop.requests.clear()

    held = sandbox.cli("replay", "last")

    assert (held.returncode, counts(sandbox)) == (1, (4, 0, 2)), held.stderr
    assert (paths(shop), shop.requests[1].headers["content-length"]) == ("/read /local", "4")
    assert (sandbox.root / "gh-calls").read_text() == "pr list\npr merge\npr list\n"
    for part in ("held back: POST to pay.example", "POST to github.com", "a login shell"):
        assert part in held.stderr
    assert "captureHosts" not in held.stderr

    allowed = sandbox.cli("replay", "last", "--allow-host=pay.example", "--allow-host=github.com")
    assert (allowed.returncode, paths(shop).count("/pay")) == (0, 1), allowed.stderr


@pytest.mark.posix
def test_a_resume_names_a_cure_and_then_posts_only_what_is_new(project, sandbox, server, shop):
    server.script(bash(f"{shop.curl}/old -d 5"), bash("true"))
    variables = {**RECORD, "SFA_LOGGING_MAXCALLS": 2}
    sandbox.execute(sandbox.python, write_shell_agent(sandbox), env=variables)
    server.script(bash(f"{shop.curl}/new -d 5"), "Done.")

    offline = sandbox.cli("replay", "last")
    stopped = sandbox.cli("replay", "last", "--live")
    resumed = sandbox.cli("replay", "last", "--live", "--match", "order")

    assert "add --live\n" not in offline.stderr
    assert (stopped.stdout, "add --match order" in stopped.stderr) == ("", True)
    assert (resumed.stdout, paths(shop), len(server.requests)) == ("Done.\n", "/old /new", 4)
