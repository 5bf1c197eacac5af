import base64
import collections
import json
import random
import re
import time
import timeit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfa_logging._masking.text import mask, mask_certain, secrets_version
from sfa_logging._masking.values import clean, summarize

BODY = "Zq8xW3vK9mT2pL7rN4cB6yH1dF5gJ0sA8uE3"
TOKENS = [
    *(start + BODY for start in ("sk-", "sk-ant-api03-", "sk-proj-", "ghp_", "github_pat_", "hf_")),
    *(start + BODY for start in ("xoxb-", "glpat-", "sk_live_", "gsk_", "AIza", "npm_")),
    "AKIA" + BODY.upper()[:16],
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    "-----BEGIN RSA " + f"PRIVATE KEY-----\n{BODY}\n{BODY}==\n-----END RSA PRIVATE KEY-----",
]


@pytest.mark.parametrize("token", TOKENS, ids=lambda token: token[:8])
def test_well_known_shapes(token):
    assert (
        mask(f"using {token}, twice") == mask_certain(f"using {token}, twice") == "using ***, twice"
    )
    assert mask(json.dumps(f"line\n{token}")) == '"line\\n***"'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgres://app:p@ss:w0rd@db/x", "postgres://app:***@db/x"),
        ("redis://:hunter2@cache", "redis://:***@cache"),
        ("GET /v1?api_key=abcdefgh&page=2", "GET /v1?api_key=***&page=2"),
        ("Authorization: Bearer abcdefgh\nHost: a", "Authorization: Bearer ***\nHost: a"),
        ("authorization: Basic dXNlcjpwdw==", "authorization: Basic ***"),
        ("x-api-key: abcdefghij", "x-api-key: ***"),
        ("Cookie: sid=1; theme=dark\nnext", "Cookie: ***\nnext"),
        ("sent Bearer abc123def456", "sent Bearer ***"),
        ("password=hunter2 user=me", "password=*** user=me"),
        ("password: hunter2", "password: ***"),
        ("export DB_PASSWORD='two words'", "export DB_PASSWORD='***'"),
        ("{'apiKey': 'abcdefgh', 'n': 1}", "{'apiKey': '***', 'n': 1}"),
        (r'"{\"client_secret\": \"abcdefgh\"}"', r'"{\"client_secret\": \"***\"}"'),
        (r'{"password": "a\"b", "n": 1}', '{"password": "***", "n": 1}'),
        ("tool --api-key abc --fast", "tool --api-key *** --fast"),
        ("tool --token=abc", "tool --token=***"),
        (
            "pg://u:%21Pw@h pg://u:$ecret1@h pg://u:pa/ss@h",
            "pg://u:***@h pg://u:***@h pg://u:***@h",
        ),
        ("Authorization: ApiKey abcd1234", "Authorization: ApiKey ***"),
        ("password=b'abc' {b'x-api-key': b'abcdefgh'}", "password=b'***' {b'x-api-key': b'***'}"),
        ("[('Authorization', 'Basic dXNlcjpwdw==')]", "[('Authorization', '***')]"),
        ("['tool', '--api-key', 'abcdefgh']", "['tool', '--api-key', '***']"),
        ("(password=Tr0ub(4d,o&r), password=a&user=b", "(password=***), password=***&user=b"),
        ("curl -u bob:pw https://a", "curl -u bob:*** https://a"),
        (f"xxxsk-proj-{BODY} xxxsk-{BODY}", "xxx*** xxx***"),
        ("İİ token=abcd1234 İ", "İİ token=*** İ"),
    ],
)
def test_labelled_secrets(text, expected):
    assert mask(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=100000000 input_tokens: 123456789 --max-tokens 100",
        "API_KEY=test",
        "the password is in the vault; token: unexpected; password: required",
        "/srv/secrets/task-runner-for-the-nightly-build/key.pem",
        "pip install sk-learn-is-not-the-real-name",
        "https://example.com:8080/a@b ssh://git@host/repo",
        "a Bearer token, or Bearer authentication",
        'api_key=os.environ["API_KEY"], token=get_token(), api_key=api_key',
        'sort_key=created_at author=somebody passed=12345678 "eos_token": "<|endoftext|>"',
        "task-0123456789abcdef0123456789abcdef src/flask-admin-dashboard-template-v2/app.py",
        "http://localhost:8000?email=a@b.com http://[::1]:80/a@b pg://u:${PW}@h",
        "acme/auth:1.2.3-alpine; use --token to log in; --skip-auth input.csv",
        "required: ['password', 'username'], f(password=ask(), user=1)",
        "tool --token --verbose --no-auth file.txt",
    ],
)
def test_ordinary_text_is_untouched(text):
    assert mask(text) == text


def test_base64_image_is_untouched():
    image = base64.b64encode(random.Random(1).randbytes(3_000_000)).decode()

    assert mask(f"data:image/png;base64,{image}") == f"data:image/png;base64,{image}"


HOSTILE_PIECES = [
    "token=", "key", "sk-", "sk-A1", "sk-a-", "eyJ", "://a:", 'password="', "Bearer ",
    "-----BEGIN ", "--auth ", "secrets: [", "secrets:\n ", "<password>", "curl -x ", "a:b@tcp",
    "key = (\n", "user,password\n", "password|", "PASSWORD  ", '{"value":"', ":5432:a", " -p a1",
    "\x1b[1m", "kind: Secret\ndata:\n", "machine password ", "grant identified ",
]  # fmt: skip


@pytest.mark.parametrize("piece", HOSTILE_PIECES)
def test_hostile_repetition_takes_linear_time_and_hides_no_secret(piece):
    def processor_seconds(count):
        text = f"{piece * count}@\n\nDB_PASSWORD=tulips {TOKENS[0]}"
        assert mask(text).endswith("\nDB_PASSWORD=*** ***")
        # `timeit` holds off the garbage collector, whose pause in a large process can be longer
        # than the masking, and this clock leaves out other tests' threads.
        return timeit.timeit(lambda: mask(text), timer=time.thread_time, number=1)

    short = processor_seconds(1000)

    # Quadratic time would be 100 times as long.
    assert processor_seconds(10_000) < 30 * short + 0.2


def test_under_a_secret_key_only_scalars_are_masked():
    harmless = {
        "max_tokens": 5,
        "key": "name",
        "auth": True,
        "token": None,
        "properties": {"password": {"type": "string"}},
        "required": ["password", "user"],
        "logprobs": [{"token": "Hello", "logprob": -0.1}],
    }
    secret = {"password": 1234, "X-Api-Key": "a", "accessToken": "b", "api_keys": ["c"]}

    assert clean(harmless) == harmless
    assert clean(secret) == dict.fromkeys(secret, "***") | {"api_keys": ["***"]}
    assert clean([("Authorization", "x"), ["run", "--token", "x", "y"]]) == [
        ["Authorization", "***"],
        ["run", "--token", "***", "y"],
    ]


def test_pairs_named_tuples_and_headers_as_bytes():
    login = collections.namedtuple("Login", "password user")("x", "me")
    value = [login, ("api_key", "x"), {b"x-api-key": b"x"}, {"logprob": 0, "secret_value": "x"}]

    assert clean(value) == [
        ["***", "me"],
        ["api_key", "***"],
        {"x-api-key": "***"},
        {"logprob": 0, "secret_value": "***"},
    ]
    assert clean([(b"authorization", b"x")])[0][1] == "***"


def test_secret_in_bytes_is_masked_before_it_is_encoded():
    assert base64.urlsafe_b64decode(clean(f"\xff {TOKENS[0]}".encode())) == "\xff ***".encode()


@pytest.mark.parametrize(
    ("name", "is_secret"),
    [
        *((name, True) for name in ("STRIPE_KEY", "API_KEY_PROD", "PGPASSWORD", "GH_TOKEN")),
        *((name, True) for name in ("AWS_SECRET_ACCESS_KEY", "db_pass", "OPENAI_API_KEY_2")),
        *((name, False) for name in ("OLDPWD", "MAX_TOKENS", "TOKEN_FILE", "GIT_AUTHOR_NAME")),
        *((name, False) for name in ("SSH_AUTH_SOCK", "AUTH0_DOMAIN", "TOKENIZERS_PARALLELISM")),
    ],
)
def test_variables_are_judged_by_name(monkeypatch, name, is_secret):
    value = f"value-of-{name[::-1]}"
    assert mask(value) == value

    monkeypatch.setenv(name, value)

    assert mask(value) == ("***" if is_secret else value)


def test_the_version_grows_only_when_a_secret_is_learnt(monkeypatch):
    before = secrets_version()
    monkeypatch.setenv("COLOUR", "ultramarine")
    assert secrets_version() == before

    monkeypatch.setenv("COUNTED_TOKEN", BODY[::-1])

    assert secrets_version() > before


def test_short_values_and_paths_in_secret_variables_are_untouched(monkeypatch, tmp_path):
    monkeypatch.setenv("API_KEY", "test")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path))

    assert mask(f"a test in {tmp_path}") == f"a test in {tmp_path}"


@given(st.text(max_size=30), st.integers(440, 510), st.sampled_from(TOKENS[:4]), st.booleans())
def test_no_part_of_a_secret_survives_the_cut(noise, position, token, is_nested):
    text = noise.ljust(position) + token + " tail" * 20

    summary = summarize({"text": text} if is_nested else text)

    assert BODY[:3] not in summary.replace(noise, "")


@given(
    st.text(st.sampled_from("abc123 =:\"'\\\n-_&"), max_size=12),
    st.sampled_from(["token", "password"]),
)
def test_masking_twice_changes_nothing_more(value, name):
    once = mask(f"{name}={value}")

    assert mask(once) == once


def test_every_source_of_secrets_is_masked_in_every_file(sandbox):
    names = ("variable", "config", "agentenv", "flag", "given", "late", "pattern", "dictkey")
    secret = {name: f'{name}"{BODY[:9]}' for name in names}
    config = {
        "apiKeys": {"x": secret["config"]},
        "agents": {"a": {"env": {"X": secret["agentenv"]}}},
    }
    everything = " ".join(
        value for name, value in secret.items() if name not in ("late", "dictkey")
    )

    result = sandbox.run(
        f"""
        import json, os, sfa_logging
        patterns = ["pattern.{{1,2}}Zq.{{7}}"]
        sfa_logging.configure(secrets=[{secret["given"]!r}], secret_patterns=patterns)
        run, text = sfa_logging.current_run(), {everything!r}
        run.meta["all"] = [text, json.dumps(text), {{text: 1, "password": {secret["dictkey"]!r}}}]
        os.environ["LOADED_LATER_TOKEN"] = {secret["late"]!r}
        text += os.environ["LOADED_LATER_TOKEN"]
        run.set_spec({{"goal": text}})
        run.edge(text, text, text)
        run.artifact(text, text)
        with sfa_logging.invocation(text, agent=text), run.node(text, type=text), run.step(text):
            with run.llm(text, text) as call, run.tool(text, text) as tool:
                run.info("%s", text, extra={{"text": text}})
                call.set_output(text), tool.set_output(text), run.set_output("x" * 470 + text)
                raise RuntimeError(text)
        """,
        "--api-key",
        secret["flag"],
        set_up="",
        env={
            "SERVICE_TOKEN": secret["variable"],
            "SFA_CONFIG": sandbox.write("config.json", json.dumps(config)),
            "SFA_LOGGING_RESULTDIR": sandbox.root / "results",
            "SFA_LOGGING_SESSIONDIR": sandbox.root / "sessions",
        },
    )

    assert "[sfa]" not in result.stderr
    assert sandbox.lines()[-1]["inputSummary"] == "--api-key ***"
    assert sandbox.stored_bytes().count(b"***") > 100
    assert BODY[:4].encode() not in sandbox.stored_bytes()


def test_secret_that_is_loaded_after_it_was_logged(sandbox):
    sandbox.run("""
        import os
        run.set_input("x" * 490 + "not-known-yet")
        os.environ["A_TOKEN"] = "not-known-yet"
    """)

    assert sandbox.line()["inputSummary"] == "x" * 490 + "***"


def test_patterns_reach_layouts_that_were_built_first_and_spare_our_ids(sandbox):
    result = sandbox.run(
        """
        import re, sys, sfa_logging
        for layout in ("Result", "Session", "Checkpoint"):
            getattr(sfa_logging, f"SFA{layout}Handler")(f"../{layout}")
        sfa_logging.SFAExecutionHandler(secret_patterns=[re.compile(r"acme-\\d+|\\d{13,19}", re.I)])
        with sfa_logging.current_run().llm("m"):
            print(sys.argv[1])
        """,
        "ACME-123456",
        set_up="",
    )

    (journal,) = sandbox.journals()
    assert (result.stdout, result.stderr) == ("ACME-123456\n", "")
    assert b"ACME-123456" not in sandbox.stored_bytes()
    assert sandbox.line()["meta"]["runId"] == journal.stem
    assert len(list(sandbox.root.glob(f"*/**/{journal.stem}/result.json"))) == 1
    assert re.search(r'"requestId":"req-\d{13}-', journal.read_text())
