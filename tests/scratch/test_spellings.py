"""A moved folder is found however a model spells it, and the request's echo maps back."""

import json
import subprocess

import pytest

from sfa_logging._scratch.spellings import FolderMove, FolderSpellings, leads_into

OLD = "/home/me/My Work/Zürich"
SPELT = [
    r"/home/me/My\ Work/Zürich/a",
    '"/home/me/My Work/Zürich/a"',
    '/home/me/"My Work"/Zürich/a',
    "/home/me/'My Work'/Zürich/a",
    r"~/My\ Work/Zürich/a",
    '"$HOME/My Work/Zürich/a"',
    r'"$HOME"/My\ Work/Zürich/a',
    r"${HOME}/My\ Work/Zürich/a",
]


@pytest.mark.posix
@pytest.mark.parametrize("new_name", ["clone", "copy/home/me/My Work/Zürich"])
def test_a_shell_finds_the_new_folder_by_each_spelling(tmp_path, new_name):
    new = tmp_path / new_name
    new.mkdir(parents=True)
    (new / "a").write_text("x")
    spellings = FolderSpellings([FolderMove(OLD, str(new))], "/home/me")
    command = "cat " + " ".join(SPELT)

    for encode in (str, json.dumps, lambda text: json.dumps(text, ensure_ascii=False)):
        answer = spellings.to_new(encode(command))
        given = answer if encode is str else json.loads(answer)
        assert subprocess.check_output(given, shell=True, text=True) == "x" * len(SPELT)
        assert spellings.old_folder_in(answer) is None
        assert spellings.to_old({"content": [answer]}) == {"content": [encode(command)]}


@pytest.mark.parametrize(
    ("old", "new", "text", "expected"),
    [
        (
            OLD,
            "/t" + OLD,
            "file:///home/me/My%20Work/Z%C3%BCrich",
            "file:///t/home/me/My%20Work/Z%C3%BCrich",
        ),
        ("/home/me/app", "/t/app", "projects/-home-me-app/memory", "projects/-t-app/memory"),
        ("/home/me/app", "/t/copy", "cc -I/home/me/app; cd ../app", "cc -I/t/copy; cd ../copy"),
        ("/home/me/app", "/t/app", r'"\/home\/me\/app\/x\n/home/me/app"', r'"\/t\/app\/x\n/t/app"'),
        pytest.param(
            "/a/b",
            "/a/b/inner",
            "/a/b/x /a/b/inner/x",
            "/a/b/inner/x /a/b/inner/x",
            marks=pytest.mark.posix,
        ),
        (r"C:\me\app", r"D:\t\app", r"C:\\me\\app\\x C:/me/app", r"D:\\t\\app\\x D:/t/app"),
        (r"C:\me\app", r"D:\t\app", r"c:\me\app\x /c/me/app/x", r"d:\t\app\x /d/t/app/x"),
        (r"C:\a b", r"C:\t\a b", r"cd /c/a\ b C:/a\ b", r"cd /c/t/a\ b C:/t/a\ b"),
    ],
)
def test_other_spellings(old, new, text, expected):
    spellings = FolderSpellings([FolderMove(old, new)])
    assert spellings.to_new(text) == expected
    assert spellings.old_folder_in(expected) is None


def test_a_short_name_is_not_found_in_other_words_and_paths():
    spellings = FolderSpellings([FolderMove("/app", "/t/app")])
    text = "./app ../app src/app $(pwd)/app /application /app-2 /app.bak --app http://host/app"
    assert (spellings.to_new(text), spellings.old_folder_in(text)) == (text, None)


@pytest.mark.parametrize(
    "text",
    [
        '/home/me/My" "Work/Zürich',
        '/home/me/"My Work/Zürich"/a',
        "/home//me/./My Work/Zürich",
        "/home/me/other/../My Work/Zürich/a",
        '~/"My Work/Zürich"',
    ],
)
def test_a_spelling_that_cannot_be_mapped_is_still_recognised(text):
    assert leads_into(f"cd {text} && ls", OLD, "/home/me")


@pytest.mark.parametrize(
    "text", [r"c:\ME\my work", "/mnt/c/me/My\\ Work/a", r"C:\me\My^ Work", r"C:\me\My` Work"]
)
def test_a_windows_spelling_that_cannot_be_mapped_is_still_recognised(text):
    assert leads_into(f"cd {text} && dir", r"C:\me\My Work")
    assert not leads_into(f"cd {text} && dir", r"D:\me\My Work")
