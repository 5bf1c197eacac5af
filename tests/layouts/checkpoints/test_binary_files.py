"""A binary file in a checkpoint is exact, or left out with the reason."""

import gzip
import io
import pickle
import sqlite3
import zipfile
from contextlib import closing

import pytest

from tests.support.checkpoints import WITH_FLAGS, Checkpoints

SECRET = "q7Zp2LmX9vRt4Kd8"
ENV = {"SERVICE_API_KEY": SECRET}
REASON = "it is binary and holds a secret; masking would break it"


def write_database(path, text):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("create table notes (text)")
        database.execute("insert into notes values (?)", [text])


def binary_files(text):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", f"<c>{text}</c>" * 3)
    data = text.encode()
    return {
        "state.pickle": pickle.dumps({"note": text}),
        "state.msgpack": b"\x81\xa4note" + bytes([0xA0 + len(data)]) + data,
        "report.pdf": b"%PDF-1.4\n(" + data + b") Tj\n",
        "header-first.bin": b"a long header\n" * 1000 + b"\0" + data,
        "wide.txt": text.encode("utf-16"),
        "table.xlsx": packed.getvalue(),
        "rows.gz": gzip.compress(data * 3),
    }


def test_a_database_and_a_pickle_open_or_are_left_out(every_python):
    sandbox = every_python
    checkpoints = Checkpoints(sandbox)
    for name, text in {"secret": SECRET, "plain": "password=hunter2"}.items():
        write_database(sandbox.work / f"{name}.db", text)
        (sandbox.work / f"{name}.pickle").write_bytes(pickle.dumps([text]))

    sandbox.run("import glob; [run.artifact(path) for path in glob.glob('*.[dp][bi]*')]", env=ENV)

    checkpoint = checkpoints.only()
    copies = checkpoint.path / "artifacts"
    assert {path.name for path in copies.iterdir()} == {"backtest.log", "plain.db", "plain.pickle"}
    assert pickle.loads((copies / "plain.pickle").read_bytes()) == ["password=hunter2"]
    with closing(sqlite3.connect(copies / "plain.db")) as database:
        assert database.execute("select * from notes").fetchall() == [("password=hunter2",)]
    assert checkpoint.sections["ARTIFACTS INDEX"].count(f"(not stored: {REASON})") == 2
    assert SECRET.encode() not in sandbox.stored_bytes()


@pytest.mark.parametrize("is_late", [False, True])
def test_every_kind_is_exact_or_left_out_of_artifacts_and_code(sandbox, checkpoints, is_late):
    plain = binary_files("nothing to hide")
    for folder, files in {"plain": plain, "secret": binary_files(SECRET)}.items():
        (sandbox.work / folder).mkdir()
        for name, content in files.items():
            (sandbox.work / folder / name).write_bytes(content)
    code = """
        import os
        run.artifact("plain")
        run.artifact("secret")
        os.environ["SERVICE_API_KEY"] = os.environ["PENDING"]
    """
    env = {"PENDING": SECRET}
    if not is_late:
        env.update(ENV)

    sandbox.run(code, "--include=plain", "--include=secret", set_up=WITH_FLAGS, env=env)

    checkpoint = checkpoints.only()
    copies = checkpoint.path / "artifacts"
    assert {path.name: path.read_bytes() for path in copies.glob("*/*")} == plain
    assert checkpoint.sections["ARTIFACTS INDEX"].count(REASON) == len(plain)
    stored = {name: data for name, data in checkpoint.code.items() if name != "agent.py"}
    assert stored == {f"plain/{name}": data for name, data in plain.items()}
    assert checkpoint.skipped == {f"secret/{name}": REASON for name in plain}


def test_text_in_an_old_encoding_is_still_masked(sandbox, checkpoints):
    (sandbox.work / "names.csv").write_bytes(f"Zürich,{SECRET}\n".encode("latin-1"))

    sandbox.run("run.artifact('names.csv')", env=ENV)

    copy = checkpoints.only().path / "artifacts/names.csv"
    assert copy.read_text("latin-1") == "Zürich,***\n"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_labelled_secret_in_utf16_is_left_out(sandbox, checkpoints, encoding):
    text = "\ufeffhost = db\r\npassword = Tr0ub4dor&3x\r\n"
    (sandbox.work / "settings.txt").write_bytes(text.encode(encoding))

    sandbox.run("run.artifact('settings.txt')", "--include=settings.txt", set_up=WITH_FLAGS)

    checkpoint = checkpoints.only()
    assert checkpoint.skipped == {"settings.txt": REASON}
    assert not (checkpoint.path / "artifacts/settings.txt").exists()


def test_included_code_in_another_language_is_masked_as_code(sandbox, checkpoints):
    code = 'const password = storedValue;\nconst secret = "{}";\n'
    (sandbox.work / "tool.ts").write_bytes(code.format("Tr0ub4dor&3x").encode())

    sandbox.run("pass", "--include=tool.ts", set_up=WITH_FLAGS)

    assert checkpoints.only().code["tool.ts"] == code.format("***").encode()
