"""Six real coding agents: how each is started, and what its tools are called.

Every variable and flag here that the manual's command lines lack switches off telemetry, an update
check or another request to the outside, or chooses a model.
"""

import json

from tests.support.sandbox import ROOT

INSTALLED = ROOT / "build" / "agents"
NODE_BIN = INSTALLED / "node" / "node_modules" / ".bin"
KEY = "loopback-key-not-real-1234"


class CodingAgent:
    """A tool method returns a tool's name and arguments. `delegate` is None without subagents."""

    name = ""
    delegate = None

    def command(self, task, home):
        raise NotImplementedError

    def environment(self, url):
        raise NotImplementedError

    def prepare(self, home):
        """Write the settings that a user would have."""

    def alone(self, command, url):
        """Return the command as it is without sfa-log."""
        return command

    def shell(self, command):
        raise NotImplementedError

    def read(self, path):
        return self.shell(f"cat {path}")

    def edit(self, path, old, new):
        return self.shell(f"sed -i 's/{old}/{new}/' {path}")

    def write(self, path, text):
        return self.shell(f"printf '{text}' > {path}")

    def finish(self):
        """Return the tool calls of the last reply."""
        return []


class ClaudeCode(CodingAgent):
    name = "claude"

    def command(self, task, home):
        tools = "Bash,Read,Edit,Write,Agent"
        return [NODE_BIN / "claude", "--model", "sonnet", "--allowedTools", tools, "-p", task]

    def environment(self, url):
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "DISABLE_AUTOUPDATER": "1",
            # The proxy sets these two where it leads to Anthropic itself.
            "ENABLE_TOOL_SEARCH": "true",
            "_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL": "1",
        }

    def shell(self, command):
        return "Bash", {"command": command}

    def read(self, path):
        return "Read", {"file_path": path}

    def edit(self, path, old, new):
        return "Edit", {"file_path": path, "old_string": old, "new_string": new}

    def write(self, path, text):
        return "Write", {"file_path": path, "content": text}

    def delegate(self, task):
        arguments = {"description": "Review", "prompt": task, "subagent_type": "general-purpose"}
        return [("Agent", {**arguments, "run_in_background": False})]


class Codex(CodingAgent):
    name = "codex"

    def command(self, task, home):
        base_url = "openai_base_url={OPENAI_BASE_URL}"
        options = ["-c", base_url, "--sandbox", "danger-full-access"]
        return [NODE_BIN / "codex", "exec", *options, task]

    def environment(self, url):
        return {"OPENAI_BASE_URL": f"{url}/v1", "CODEX_API_KEY": KEY}

    def prepare(self, home):
        (home / ".codex").mkdir()
        (home / ".codex" / "config.toml").write_text(
            "check_for_update_on_startup = false\n"
            "[analytics]\nenabled = false\n[feedback]\nenabled = false\n"
            "[features]\nplugins = false\napps = false\n"
        )

    def alone(self, command, url):
        return [str(word).replace("{OPENAI_BASE_URL}", f"{url}/v1") for word in command]

    def shell(self, command):
        return "functions.exec", f"text(await tools.exec_command({json.dumps({'cmd': command})}))"

    def edit(self, path, old, new):
        lines = f"-    return {old}\n+    return {new}"
        patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n{lines}\n*** End Patch"
        return "functions.exec", f"text(await tools.apply_patch({json.dumps(patch)}))"

    def delegate(self, task):
        arguments = {"task_name": "review", "message": task, "fork_turns": "none"}
        wait = {"timeout_ms": 600_000}
        return [("collaboration.spawn_agent", arguments), ("collaboration.wait_agent", wait)]


class GeminiCli(CodingAgent):
    name = "gemini"

    def command(self, task, home):
        options = ["--yolo", "--skip-trust", "-m", "gemini-2.5-pro"]
        return [NODE_BIN / "gemini", *options, "-p", task]

    def environment(self, url):
        return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}

    def prepare(self, home):
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "tools": {"useRipgrep": False},
        }
        if home.name == "alone":  # It reaches a server of ours only with a saved sign-in method.
            settings["security"] = {"auth": {"selectedType": "gemini-api-key"}}
        (home / ".gemini").mkdir()
        (home / ".gemini" / "settings.json").write_text(json.dumps(settings))

    def shell(self, command):
        return "run_shell_command", {"command": command}

    def read(self, path):
        return "read_file", {"file_path": path}

    def edit(self, path, old, new):
        change = {"old_string": old, "new_string": new, "instruction": "Fix it"}
        return "replace", {"file_path": path, **change}

    def write(self, path, text):
        return "write_file", {"file_path": path, "content": text}

    def delegate(self, task):
        return [("invoke_agent", {"agent_name": "generalist", "prompt": task})]


class Opencode(CodingAgent):
    name = "opencode"

    def command(self, task, home):
        return [NODE_BIN / "opencode", "run", "--pure", "-m", "anthropic/claude-sonnet-4-5", task]

    def environment(self, url):
        switches = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE")
        return {
            "ANTHROPIC_BASE_URL": f"{url}/v1",
            "ANTHROPIC_API_KEY": KEY,
            "npm_config_offline": "true",
            **{f"OPENCODE_DISABLE_{switch}": "1" for switch in switches},
        }

    def shell(self, command):
        return "bash", {"command": command, "description": "Run it"}

    def read(self, path):
        return "read", {"filePath": path}

    def edit(self, path, old, new):
        return "edit", {"filePath": path, "oldString": old, "newString": new}

    def write(self, path, text):
        return "write", {"filePath": path, "content": text}

    def delegate(self, task):
        return [("task", {"description": "Review", "prompt": task, "subagent_type": "general"})]


class LiteLlmAgent(CodingAgent):
    def environment(self, url):
        return {
            "OPENAI_BASE_URL": f"{url}/v1",
            "OPENAI_API_KEY": KEY,
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }


class MiniSweAgent(LiteLlmAgent):
    name = "mini"

    def command(self, task, home):
        options = ["--yolo", "--exit-immediately", "-m", "openai/gpt-4o"]
        return [INSTALLED / "mini-swe-agent" / "bin" / "mini", *options, "-t", task]

    def environment(self, url):
        return {
            **super().environment(url),
            "MSWEA_CONFIGURED": "true",
            "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",  # It would retry a refusal for minutes.
            "MSWEA_COST_TRACKING": "ignore_errors",  # Its own fails with the newest LiteLLM.
        }

    def shell(self, command):
        return "bash", {"command": command}

    def finish(self):
        return [self.shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")]


class Aider(LiteLlmAgent):
    """It has no tools. Its user asks for each step, and it commits each edit itself."""

    name = "aider"

    def command(self, task, home):
        session = [f"/code {task}"]
        for step in range(2, 7):
            session += ["/run python3 -B -m unittest", "/run git log -1", f"/code Do part {step}"]
        path = home / f"session-{len(task)}.txt"
        path.write_text("\n".join(session))
        quiet = ["--no-check-update", "--no-analytics", "--no-show-release-notes"]
        options = ["--yes-always", "--model", "gpt-4o", "--map-tokens", "0", "--no-gitignore"]
        program = INSTALLED / "aider-chat" / "bin" / "aider"
        return [program, *quiet, *options, "--load", path, "--exit", "calc.py"]

    def prepare(self, home):
        """It would download a list of models, unless it has a fresh one."""
        (home / ".aider" / "caches").mkdir(parents=True)
        models = {"gpt-4o": {"max_input_tokens": 128000, "litellm_provider": "openai"}}
        path = home / ".aider" / "caches" / "model_prices_and_context_window.json"
        path.write_text(json.dumps(models))


AGENTS = [ClaudeCode(), Codex(), Aider(), GeminiCli(), Opencode(), MiniSweAgent()]
