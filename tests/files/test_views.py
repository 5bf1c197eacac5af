"""Each step's changes in `show`, `bundle` and `diff`."""

import re

from tests.support.projects import turn

PASSWORD = "Tr0ub4dor-and-3"


def record(project, command, text):
    """Record an agent that reads and then edits, and put the folder back."""
    with project.recorded() as result:
        with turn("read_file", path="app.py"):
            pass
        with turn("bash", command=command):
            project.write("docs/notes.md", f"# Notes\n{text}\npassword: {PASSWORD}\n")
    project.git("checkout", "--quiet", ".")
    return result.id


def test_show_lists_the_files_under_their_tool(project):
    record(project, "make notes", "First")
    lines = project.cli("show").out.splitlines()

    (place,) = [number for number, line in enumerate(lines) if "docs/notes.md" in line]
    assert "tool bash" in lines[place - 1]
    assert re.search(r"file +modified +docs/notes.md \(\+2 -0\)", lines[place])
    assert f"changed     1 file in {project.path}" in lines
    shown = project.json("show")
    change = {"call": 2, "tool": "bash", "path": "docs/notes.md", "change": "modified"}
    assert shown["changes"] == [change]
    assert {row["name"]: row["changes"] for row in shown["outline"] if "changes" in row} == {
        "bash": [change]
    }


def test_show_names_only_the_first_of_many_files(project):
    with project.recorded(), turn():
        for number in range(30):
            project.write(f"generated/{number}.txt", "x")
    shown = project.cli("show").out
    assert (shown.count("generated/"), "and 22 more" in shown) == (8, True)


def test_the_bundle_has_each_diff_with_its_tool_masked(project):
    record(project, "make notes", "```")
    markdown = project.cli("bundle", "last").out

    heading = 'Call 2, `bash {"command":"make notes"}`: modified `docs/notes.md` (+2 -0):'
    assert f"## File changes\n\n{heading}\n\n````diff\n" in markdown
    assert "+```\n+password: ***\n````" in markdown
    assert len(project.cli("bundle", "last", "--max-chars", "2000").out) <= 2000


def test_diff_has_each_sides_changes_where_they_part(project):
    first = record(project, "make notes", "First")
    second = record(project, "make docs", "Second")
    result = project.cli("diff", first, second)

    assert (
        "  in A, bash modified docs/notes.md (+2 -0)\n    +First\n    +password: ***" in result.out
    )
    assert "  in B, bash modified docs/notes.md (+2 -0)\n    +Second\n" in result.out
    assert "They left these files different: docs/notes.md" in result.out


def test_diff_does_not_call_runs_the_same_that_left_different_files(project):
    first, second, third = (record(project, "make", text) for text in ("One", "One", "Other"))

    assert "did the same" in project.cli("diff", first, second).out
    assert "did the same" not in project.cli("diff", first, third).out
    assert project.json("diff", first, second)["differentFiles"] == []
    assert project.json("diff", first, third)["differentFiles"] == ["docs/notes.md"]


def test_a_damaged_store_costs_the_views_only_the_files(project):
    run_id = record(project, "make notes", "First")
    with open(project.store.manifest_path(run_id), "w") as file:
        file.write("garbage\n")

    for command in ("show", "bundle"):
        result = project.cli(command, "last")
        assert (result.status, "is damaged" in result.out) == (0, True)
    assert project.json("diff", "last", "last")["differentFiles"] is None
