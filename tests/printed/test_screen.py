import pytest

from sfa_logging._printed.screen import LEFT_OUT, as_shown, read_shown


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("a\r\nb\n", "a\nb\n"),
        ("  1%\r 50%\r100%\ndone", "100%\ndone"),
        ("loading\rok", "okading"),
        ("loading\r\x1b[Kok", "ok"),
        ("loading\x1b[2K\x1b[1Gok\n", "ok\n"),
        ("loading\r       \rok\n", "ok\n"),
        ("wait |\b/\b-", "wait -"),
        ("a 1\nb 1\n\x1b[2Aa 2\nb 2\nend", "a 2\nb 2\nend"),
        ("kept\none\ntwo\x1b[1F\x1b[Jnew", "kept\nnew"),
        ("\x1b[?25l\x1b[1;31mred\x1b[0m\x1b]0;title\a\r", "red"),
        ("top\x1b[99A\x1b[99Dx", "xop"),
        ("x" * 3000 + "\rshort", "x" * 3000 + "\nshort"),
    ],
    ids=range(12),
)
def test_text_is_as_a_terminal_leaves_it(printed, shown):
    assert as_shown(printed.encode()) == shown


@pytest.mark.parametrize("lines", [10_000, 1_200_000])
def test_long_output_loses_whole_lines_of_its_middle_and_says_so(tmp_path, lines):
    path = tmp_path / "printed"
    path.write_text("".join(f"line {n}\n" for n in range(lines)))
    start, end = (part.splitlines() for part in read_shown(path, 4000).split(f"{LEFT_OUT}\n"))
    assert start == [f"line {n}" for n in range(len(start))]
    assert end == [f"line {n}" for n in range(lines - len(end), lines)]
    assert 3900 < len("\n".join(start + end)) <= 4000
