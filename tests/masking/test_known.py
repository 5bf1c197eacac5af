"""Which values the mask learns, and where it then masks them."""

import json
import os
import random

import pytest

from sfa_logging._base import runtime
from sfa_logging._masking.text import (
    add_secret,
    has_hint,
    known_secrets,
    learn_keys,
    mask,
    secrets_version,
)


@pytest.fixture(autouse=True)
def fresh_process():
    restore = runtime.reset()
    yield
    restore()


def key(number):
    return random.Random(number).randbytes(20).hex()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgres-backup restores postgres", "postgres-backup restores postgres"),
        ("postgres://postgres:postgres@db", "postgres://postgres:***@db"),
        ("the password is postgres", "the password is ***"),
        ("user=postgres, password=postgres, db=x", "user=postgres, password=***, db=x"),
        ('{"token": "postgres"}', '{"token": "***"}'),
    ],
)
def test_an_everyday_word_is_masked_only_under_a_label(monkeypatch, text, expected):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")

    assert mask(text) == expected


def test_the_password_password_does_not_damage_code(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "password")

    assert mask("connect(password=password)") == "connect(password=password)"
    assert mask("passwd = password") == "passwd = password"
    assert mask("DB_PASSWORD=password") == "DB_PASSWORD=***"


def test_a_word_that_is_given_in_code_is_masked_everywhere(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "swordfish")
    assert mask("a swordfish") == "a swordfish"

    add_secret("swordfish")

    assert mask("a swordfish") == "a ***"


def test_the_shared_config_gives_secrets_but_not_models(monkeypatch, tmp_path):
    harmless = {
        "MODEL_NAME": "claude-sonnet-4-20250514",
        "FALLBACK": "meta-llama/Llama-3.3-70B-Instruct",
        "STAGE": "production",
        "TENANT_ID": key(1),
    }
    config = {
        "defaults": {"env": {"SEARCH_TOKEN": "open-sesame-4", "SEARCH": key(2)}},
        "agents": {"other": {"env": harmless}},
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("SFA_CONFIG", str(tmp_path / "config.json"))
    text = " ".join(harmless.values())

    assert mask(f"{text} open-sesame-4 {key(2)}") == f"{text} *** ***"


def test_many_tenants_keys_are_all_masked_but_few_are_searched_for():
    before = len(known_secrets())
    for tenant in range(1000):
        learn_keys("header", {"authorization": f"Bearer {key(tenant)}", "host": "example.org"})

    assert len(known_secrets()) - before < 10
    assert {mask(f"Wrong: {key(tenant)}.") for tenant in range(990)} == {"Wrong: ***."}
    assert mask(f"example.org {key(1000)}") == f"example.org {key(1000)}"


def test_a_tenant_that_returns_is_nothing_new():
    for tenant in range(20):
        learn_keys("header", {"x-api-key": key(tenant)})
    version = secrets_version()

    learn_keys("header", {"x-api-key": key(0)})

    assert secrets_version() == version


def test_signatures_are_not_kept():
    signed = f"AWS4-HMAC-SHA256 Credential=a/b, SignedHeaders=host, Signature={key(1)}"
    version = secrets_version()

    learn_keys("header", {"authorization": signed})
    learn_keys("parameter", {"X-Amz-Signature": key(2)})

    assert secrets_version() == version


@pytest.mark.parametrize("arguments", [[], ["review", "main.py"]])
def test_plain_values_load_no_rules(sandbox, arguments):
    usual = {"PWD": sandbox.work, "OLDPWD": sandbox.root, "SSH_AUTH_SOCK": "/tmp/agent"}

    result = sandbox.run(
        """
        import sys
        from sfa_logging._masking.values import clean
        clean({"task": "fix the auth bug", "files": ["a.py", "b.py"], "result": "3 findings"})
        print(*sorted(name for name in sys.modules if "_masking." in name))
        """,
        *arguments,
        name="x7Kq2mZp9vRb4TnW/agent.py",  # as in a temporary folder, or in Nix's store
        env=dict.fromkeys(filter(has_hint, os.environ)) | usual,
    )

    assert result.stdout == "sfa_logging._masking.text sfa_logging._masking.values\n"


def test_printed_output_is_masked_by_the_same_rules(sandbox):
    lines = ["-----BEGIN " + "PRIVATE KEY-----", key(1), key(2), "-----END PRIVATE KEY-----"]
    numbered = "".join(f"{number:6}\t{line}\n" for number, line in enumerate(lines, 1))
    text = f"postgres-backup, a swordfish\npassword is postgres\n{numbered}token: |\n  {key(3)}\n"

    sandbox.run(
        """
        import os, sys, time
        sfa_logging.configure(secrets=["swordfish"])
        text = sys.stdin.read()
        for start in range(0, len(text), 20):
            os.write(1, text[start : start + 20].encode())
            time.sleep(0.005)
        """,
        input=text,
        set_up="import sfa_logging; sfa_logging.configure(checkpoint_dir='../checkpoints')",
        env={"POSTGRES_PASSWORD": "postgres"},
    )

    (log,) = sandbox.root.glob("checkpoints/*/artifacts/backtest.log")
    expected = "postgres-backup, a ***\npassword is ***\n     1\t***\ntoken: |\n  ***\n"
    assert log.read_text() == expected
