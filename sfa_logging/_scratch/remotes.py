"""Giving a copy's repositories stand-ins for their remotes, so that `git push` reaches no real one.

Only the URLs for pushing change: each gains a prefix that makes it the path of a bare repository in
the temporary folder. Fetching still reads the real remote.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress

from sfa_logging._base.scratch_place import is_inside
from sfa_logging._files import limits
from sfa_logging._files.errors import GitError
from sfa_logging._files.git import GitProcess, run_git
from sfa_logging._files.repository import Repository
from sfa_logging._llm.hosts import entry_naming
from sfa_logging._scratch.listing import list_folder

STAND_IN_MARK = "/sfa-remotes/to-"
# A push that has no stand-in goes to this folder, which does not exist. Git's error shows its name.
_NOWHERE = "/sfa-log-holds-back-git-push-without--allow-host/"
_URL_BEGINNINGS = ("https://", "http://", "git://", "ssh://git@", "ssh://", "git@")
_LOOPBACK = ("localhost", "127.0.0.1")
_PUSH_URL = re.compile(r"(?m)^(?P<name>[^\t\n]+)\t(?P<url>.+) \(push\)$")
_STAND_IN_URL = re.compile(
    r"(?m)(?P<report>^To )?(?<![^\s'\"=])[^\s'\"=]*" + STAND_IN_MARK + r"(?P<url>\S+)"
)
_USER_IN_URL = re.compile(r"^(\w+://)?[^/]*@")
# What a server said about one push, such as GitHub's offer to open a pull request.
_PUSH_REPORT = re.compile(r"(?m)((?:^remote: .*\n)*)^To \S.*\n [ *+=!-] ")
_SERVER_LINE = re.compile(r"(?m)^remote: (.*?)(?: {8})?$")
_HOOK = """\
#!/bin/sh
for message in "$(git config sfa.messages)"/*; do
    if [ -f "$message" ]; then cat "$message"; rm "$message"; fi
    break
done
"""


class RemoteStandIns:
    """The bare repositories below `root` that take the pushes of one scratch copy."""

    def __init__(self, root: str) -> None:
        self.allowed_hosts: tuple[str, ...] = ()  # These get their pushes.
        self._prefix = root.replace(os.sep, "/") + STAND_IN_MARK
        self._nowhere = root.replace(os.sep, "/") + _NOWHERE
        self._folder = os.path.join(root, "sfa-remotes")
        self._messages = os.path.join(root, "push-messages")
        self._stand_ins: dict[str, str] = {}  # by the real URL
        self._refs_before: dict[str, object] = {}

    def divert(self, work_tree: str) -> None:
        """Lead every push from a repository of the copy away."""
        config = os.path.join(work_tree, ".git", "config")
        if not os.path.isfile(config):
            return
        # This catches a URL on the command line, and a remote that the program adds.
        settings = f'\n[url {_quoted(self._nowhere)}]\n\tpushInsteadOf = ""\n'
        for name, urls in _push_urls(work_tree).items():
            unset = GitProcess(work_tree, "config", "--unset-all", f"remote.{name}.pushurl")
            unset.output(statuses=(0, 5))  # 5: it was not set
            settings += f"[remote {_quoted(name)}]\n"
            for url in urls:
                if not self._is_allowed(url):
                    self._make_stand_in(url, work_tree, name)
                    url = self._prefix + url
                settings += f"\tpushurl = {_quoted(url)}\n"
        with open(config, "ab") as file:
            file.write(os.fsencode(settings))

    def _is_allowed(self, url: str) -> bool:
        with suppress(ValueError):  # It is no URL.
            return entry_naming(_as_web_url(url), self.allowed_hosts) is not None
        return False

    def variables(self, given: Mapping[str, str]) -> dict[str, str]:
        """Write git settings that keep other repositories, such as a new clone, from pushing.

        Return the variables that make git read them. Git follows the rule with the longest
        beginning, so one that changes nothing exempts a host.
        """
        rules = []
        for beginning in _URL_BEGINNINGS:
            rules.append((self._nowhere + beginning, beginning))
            for host in (*_LOOPBACK, *self.allowed_hosts):
                for end in "/:":
                    allowed = beginning + host.rpartition("://")[2].rstrip("/") + end
                    rules.append((allowed, allowed))
        count = given.get("GIT_CONFIG_COUNT", "")
        first = int(count) if count.isdecimal() else 0
        path = os.path.join(self._folder, "config")
        settings = [
            f"[url {_quoted(new)}]\n\tpushInsteadOf = {_quoted(old)}\n" for new, old in rules
        ]
        _write(path, "".join(settings))
        return {
            "GIT_CONFIG_COUNT": str(first + 1),
            f"GIT_CONFIG_KEY_{first}": "include.path",
            f"GIT_CONFIG_VALUE_{first}": path,
        }

    def _make_stand_in(self, url: str, work_tree: str, remote: str) -> None:
        """Make a repository with the branches that the copy knows the remote to have."""
        path = os.path.normpath(self._prefix + url)
        if url in self._stand_ins or not is_inside(path, self._folder):
            return
        try:
            os.makedirs(os.path.join(self._prefix + url, "refs"))
        except OSError:  # Windows allows no colon in a name. The push then fails.
            return
        repository = os.path.join(work_tree, ".git")
        refs = Repository(work_tree, work_tree).refs(limits.LONGEST_LOOK_SECONDS)
        uses_sha256 = any(len(target) == 64 for target in refs.values())
        files = {
            "HEAD": "ref: refs/heads/sfa-none\n",
            "config": self._config(path, uses_sha256),
            "packed-refs": _as_the_remotes_own(refs, remote),
            "objects/info/alternates": os.path.join(repository, "objects") + "\n",
            "hooks/post-receive": _HOOK,
        }
        for name, text in files.items():
            _write(os.path.join(path, name), text)
        os.chmod(os.path.join(path, "hooks", "post-receive"), 0o700)
        with suppress(FileNotFoundError):
            shutil.copy(os.path.join(repository, "shallow"), path)
        self._stand_ins[url] = path
        self._refs_before[url] = _ref_files(path)

    def _config(self, path: str, uses_sha256: bool) -> str:
        hooks = os.path.join(path, "hooks")
        text = f"[core]\n\tbare = true\n\thooksPath = {_quoted(hooks)}\n"
        if uses_sha256:
            text += "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
        text += "[receive]\n\tautogc = false\n"
        return text + f"[sfa]\n\tmessages = {_quoted(self._messages)}\n"

    def repeat_messages(self, tool_results: Iterable[str]) -> None:
        """Have the stand-ins say, push by push, what the real remotes said in a recorded run."""
        reports = []
        for text in tool_results:
            reports += _PUSH_REPORT.findall(text)
        for number, report in enumerate(reports):
            lines = [line + "\n" for line in _SERVER_LINE.findall(report)]
            _write(os.path.join(self._messages, f"{number:06}"), "".join(lines))

    def pushed_urls(self) -> list[str]:
        """Return the real URLs whose stand-ins have taken a push, without any user's name."""
        urls = []
        for url, path in self._stand_ins.items():
            if _ref_files(path) != self._refs_before[url]:
                urls.append(_without_user(url))
        return urls


def _push_urls(work_tree: str) -> dict[str, list[str]]:
    """Return the URLs that each remote is pushed to."""
    try:
        listing = os.fsdecode(run_git(work_tree, "remote", "--verbose"))
    except GitError:  # Git cannot push from a repository that it cannot read.
        return {}
    urls: dict[str, list[str]] = {}
    for found in _PUSH_URL.finditer(listing):
        urls.setdefault(found["name"], []).append(found["url"])
    return urls


def with_real_remotes(text: str) -> str:
    """Return what git printed as it would have with the real remotes."""

    def real_url(found: re.Match[str]) -> str:
        if found["report"]:
            return found["report"] + _without_user(found["url"])
        return found["url"]

    if STAND_IN_MARK not in text:
        return text
    return _STAND_IN_URL.sub(real_url, text)


def with_stand_ins_of(root: str, text: str) -> str:
    """Return what git printed as it would have in the scratch folder below another root."""
    if STAND_IN_MARK not in text:
        return text
    prefix = root + STAND_IN_MARK
    return _STAND_IN_URL.sub(lambda found: (found["report"] or "") + prefix + found["url"], text)


def _without_user(url: str) -> str:
    return _USER_IN_URL.sub(r"\1", url)


def _as_web_url(url: str) -> str:
    """Return ``ssh://host/path`` for git's short form ``user@host:path``."""
    if "://" in url:
        return url
    return "ssh://" + url.replace(":", "/", 1)


def _as_the_remotes_own(refs: dict[str, str], remote: str) -> str:
    """Return a `packed-refs` file with a remote's branches, and the tags."""
    tracking = f"refs/remotes/{remote}/"
    lines = []
    for name, target in refs.items():
        if name.startswith("refs/tags/"):
            lines.append(f"{target} {name}\n")
        elif name.startswith(tracking) and name != tracking + "HEAD":
            lines.append(f"{target} refs/heads/{name.removeprefix(tracking)}\n")
    return "".join(lines)


def _ref_files(repository: str) -> dict[str, int]:
    """Return the inode of each file that holds a ref. Git replaces a file to change it."""
    inodes = {}
    for path, status in list_folder(repository, not_entered=["objects"]).files.items():
        inodes[path] = status.st_ino
    return inodes


def _quoted(text: str) -> str:
    """Quote a name or value for git's config."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _write(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as file:
        file.write(text.encode("utf-8", "replace"))
