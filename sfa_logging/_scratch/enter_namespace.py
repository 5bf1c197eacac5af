"""A script that makes a mount namespace, mounts a copy over its folder, and becomes a command.

Usage: ``python -I -S enter_namespace.py PLAN [FOLDER COMMAND...]``, where PLAN is the JSON that
`namespace.MountPlan` writes. Without a command it only tries the mounts. It is a script because a
process with threads cannot make a user namespace, and it imports next to nothing to start quickly.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys

# Under -S the package is not on the path. It is three folders above this file.
sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))

from sfa_logging._base.errors import status_of_failed_start

_CLONE_NEWNS = 0x00020000
_CLONE_NEWUSER = 0x10000000
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000
_CANNOT_MOUNT = 125


def _call_libc(function: str, *arguments: object) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if getattr(libc, function)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = [os.fsencode(text) for text in (source, target, kind)]
    _call_libc("mount", *names, ctypes.c_ulong(flags), os.fsencode(options))


def _make_namespace() -> None:
    """Move this process into a mount namespace of its own.

    Root can do so directly. Anybody else needs a user namespace to make it in.
    """
    try:
        _call_libc("unshare", _CLONE_NEWNS)
    except OSError:
        _make_user_namespace()
    _mount("none", "/", flags=_MS_REC | _MS_SLAVE)  # Our mounts must show nowhere else.


def _make_user_namespace() -> None:
    if sys.platform != "linux":
        raise OSError("only Linux can do this")
    user = os.geteuid()
    group = os.getegid()
    _call_libc("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
    settings = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in settings.items():
        with open(f"/proc/self/{name}", "w", encoding="ascii") as file:
            file.write(text)


def _mount_copy(folder: str, copy: str, prefix: str, layers: dict[str, str]) -> None:
    """Mount the copy over the folder, which stays reachable at its path below `prefix`.

    `layers` has, for each subfolder that was not copied, the folder with its overlay's parts.
    """
    _mount("tmpfs", prefix, "tmpfs")
    os.makedirs(prefix + folder)
    _mount(folder, prefix + folder, flags=_MS_BIND | _MS_REC)
    _mount(copy, folder, flags=_MS_BIND)
    for path, layer in layers.items():
        os.chdir(layer)  # Relative names need no escaping in the options.
        options = "lowerdir=lower,upperdir=upper,workdir=work,userxattr"
        _mount("overlay", os.path.join(folder, path), "overlay", options=options)


def _given_environment() -> dict[bytes, bytes]:
    """Return the environment as we were given it, since Python may have added a locale."""
    with open("/proc/self/environ", "rb") as file:
        items = [item.partition(b"=") for item in file.read().split(b"\0")]
    return {name: value for name, _, value in items if name}


def _become(folder: str, command: list[str], environment: dict[bytes, bytes]) -> int:
    """Replace this process by a command. If that fails, return the status that a shell would."""
    if sys.platform != "linux":
        raise OSError("only Linux can do this")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.chdir(folder)
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"sfa-log: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return status_of_failed_start(error)


def main(arguments: list[str]) -> int:
    environment = _given_environment()
    try:
        _make_namespace()
        _mount_copy(**json.loads(arguments[0]))
    except OSError as error:
        print(f"sfa-log: cannot mount the scratch folder: {error}", file=sys.stderr)
        return _CANNOT_MOUNT
    if len(arguments) == 1:
        return 0
    return _become(arguments[1], arguments[2:], environment)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
