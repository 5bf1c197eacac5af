"""What the soak run's coding agent does to its folder, one function for each turn.

The soak run makes the same edits in a plain folder, and so knows what each state has to be.
"""

import shutil
import subprocess

MODULES = 60  # With so many files, a kill can strike in the middle of a look or a restore.
NOT_STORED = (".env", "key.txt", "build/")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_modules(folder, ticket, version):
    """Most of the contents are shared with other runs, whose pruning must not take them."""
    for number in range(MODULES):
        write(folder / f"src/module{number:02}.txt", f"{version} {number} {int(ticket[1:]) % 3}\n")
    write(folder / "src/owner.txt", f"{version} {ticket}\n")


def add_modules(folder, ticket, secret):
    write_modules(folder, ticket, "first")
    with open(folder / "notes.txt", "a") as file:
        file.write(f"{ticket} has begun\n")


def add_secrets(folder, ticket, secret):
    write(folder / ".env", f"SOAK_API_KEY={secret}\n")
    write(folder / "key.txt", f"{ticket} uses {secret}\n")
    write(folder / "build/output", ticket)


def remove_old_files(folder, ticket, secret):
    shutil.rmtree(folder / "old")
    (folder / "run.sh").chmod(0o755)


def add_odd_files(folder, ticket, secret):
    (folder / "latest").symlink_to("src/owner.txt")
    (folder / "logo.bin").write_bytes(bytes(range(256)) + ticket.encode())
    write(folder / "a name with spaces, and é", "")


def rewrite_modules(folder, ticket, secret):
    write_modules(folder, ticket, "second")


def turn_a_file_into_a_folder(folder, ticket, secret):
    (folder / "docs").unlink()
    write(folder / "docs/index.txt", f"All about {ticket}\n")


EDITS = (
    add_modules,
    add_secrets,
    remove_old_files,
    add_odd_files,
    rewrite_modules,
    turn_a_file_into_a_folder,
)


def commit():
    subprocess.run(["git", "add", "src", "old", "run.sh"], check=True)
    subprocess.run(["git", "commit", "--quiet", "--message", "Add the modules"], check=True)
