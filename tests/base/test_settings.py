import json
import sys

import pytest

from tests.support.sandbox import read_jsonl

SHOW = """
import json, sfa_logging
handler = sfa_logging.SFAExecutionHandler({arguments})
print(json.dumps([handler.baseFilename, handler.maxBytes / 2**20, handler.backupCount]))
"""
DEFAULT_LOG = ".local/share/single-file-agents/logs/executions.jsonl"


@pytest.fixture
def resolve(sandbox, home):
    def resolve(config=None, arguments="", **variables):
        if config is not None:
            path = home / ".config/single-file-agents/config.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(config if isinstance(config, bytes) else json.dumps(config).encode())
        env = {"SFA_LOG_FILE": None, **variables}
        result = sandbox.run(SHOW.format(arguments=arguments), set_up="", env=env)
        path, *limits = json.loads(result.stdout)
        assert len(read_jsonl(path)) >= 1
        return [path.removeprefix(f"{home}/"), *limits], result.stderr

    return resolve


def test_defaults(resolve):
    assert resolve() == ([DEFAULT_LOG, 50, 5], "")


SPEC_KEYS = '{\n"logging": {"file": "~/a.jsonl", "maxSizeMB": 10, "retainCount": 3}\n}\n'


@pytest.mark.parametrize(
    "config",
    [
        SPEC_KEYS.encode(),
        SPEC_KEYS.replace("maxSizeMB", "maxSize").replace("retainCount", "retainFiles").encode(),
        SPEC_KEYS.replace("10", '"10"').replace("\n", "\r\n").encode("utf-8-sig"),
        SPEC_KEYS.replace("10", '" 10 MB"').replace("3", "3.0").encode("utf-16"),
    ],
)
def test_config_as_people_save_it(resolve, config):
    assert resolve(config) == (["a.jsonl", 10, 3], "")


def test_each_source_beats_the_next(resolve):
    config = {"logging": {"file": "~/config", "maxSizeMB": 1, "retainCount": 1}}
    arguments = "'~/argument', maxBytes=2**21, backupCount=2"
    variables = {
        "SFA_LOGGING_FILE": "~/key",
        "SFA_LOGGING_MAXSIZEMB": 0.5,
        "SFA_LOGGING_RETAINCOUNT": 3,
    }

    assert resolve(config, **dict.fromkeys(variables, ""))[0] == ["config", 1, 1]
    assert resolve(config, arguments)[0] == ["argument", 2, 2]
    assert resolve(config, arguments, **variables)[0] == ["key", 0.5, 3]
    assert resolve(config, arguments, **variables, SFA_LOG_FILE="~/top")[0] == ["top", 0.5, 3]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (b'{"logging": {"maxSizeMB": 10,}}', "line 1"),
        (b"[]", "expected an object"),
        (b'{"logging": "on"}', "expected an object"),
        (b"\xff\xfe\xfd", "config.json"),
        (b"[" * 100_000, "config.json"),
        (b" " * 5_000_000, "larger than 4 MB"),
        (b'{"logging": {"maxSizeMB": "1,5"}}', "logging.maxSizeMB"),
        (b'{"logging": {"maxSizeMB": NaN}}', "logging.maxSizeMB"),
        (b'{"logging": {"retainCount": -1}}', "logging.retainCount"),
        (b'{"logging": {"retainCount": true}}', "logging.retainCount"),
        (b'{"logging": {"file": 5}}', "logging.file"),
        (b'{"logging": {"secretPatterns": ["("]}}', "logging.secretPatterns"),
    ],
    ids=range(12),
)
@pytest.mark.warns("^ignoring ")
def test_broken_config_gives_the_defaults_and_one_warning(resolve, config, cause):
    settings, stderr = resolve(config)

    (warning,) = stderr.splitlines()
    assert settings == [DEFAULT_LOG, 50, 5]
    assert warning.startswith("[sfa] warning:")
    assert "config.json" in warning
    assert cause in warning


@pytest.mark.warns("ignoring SFA_LOGGING_RETAINCOUNT")
def test_broken_variable_is_named(resolve):
    settings, stderr = resolve(SFA_LOGGING_RETAINCOUNT="a few")

    assert settings == [DEFAULT_LOG, 50, 5]
    assert stderr.startswith("[sfa] warning: ignoring SFA_LOGGING_RETAINCOUNT")


def test_relative_paths_survive_a_change_of_folder_also_in_subagents(sandbox):
    sandbox.agent("pass", name="sub/child.py")

    sandbox.run(
        "import os, subprocess, sys; os.chdir('sub'); subprocess.run([sys.executable, 'child.py'])",
        env={"SFA_LOG_FILE": "relative.jsonl"},
    )

    assert [line["agent"] for line in read_jsonl(sandbox.work / "relative.jsonl")] == [
        "child",
        "agent",
    ]


@pytest.mark.warns("a path that this locale can spell")
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere every path can be spelt")
def test_a_path_that_the_locale_cannot_spell_is_passed_over(resolve):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    (path, *_), stderr = resolve({"logging": {"file": "~/lög"}}, **ascii_only)
    assert (path, "ignoring logging.file" in stderr) == (DEFAULT_LOG, True)


def test_a_session_log_follows_the_other_names_of_its_settings(sandbox):
    section = {"fileDirectory": "sessions", "logLevel": "DEBUG", "logFormat": "json"}
    config = sandbox.write("config.json", json.dumps({"logging": section}))

    sandbox.run("run.debug('in detail')", env={"SFA_CONFIG": config})

    (log,) = sandbox.work.glob("sessions/*/gateway.log")
    messages = [(line["level"], line["message"]) for line in read_jsonl(log)]
    assert ("DEBUG", "in detail") in messages
