import re
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from casehard.reports.escaping import file_uri, printable


def test_control_characters_are_spelt_out_and_letters_are_kept():
    assert printable("caf\u00e9 \x1b[2J\u202e\udcff\n") == "caf\u00e9 " + r"\x1b[2J\u202e\udcff\n"


@pytest.mark.parametrize(
    ("name", "directory", "uri"),
    [
        ("src/main.c", "/repo", "src/main.c"),
        ("/repo/build/../src/./main.c", "/repo", "src/main.c"),
        ("/repository/main.c", "/repo", "file:///repository/main.c"),
        ("../lib/main.c", "/home/repo", "file:///home/lib/main.c"),
        ("a b#1?%\u00e9.c", "/repo", "a%20b%231%3F%25%C3%A9.c"),
        ("javascript:alert(1)", "/repo", "javascript%3Aalert%281%29"),
        ("//host/main.c", "/repo", "file:///host/main.c"),
        (r"src\drivers\uart.c", "/repo", "src/drivers/uart.c"),
        (r"C:\My Work\app/..\main.c", "/repo", "file:///C:/My%20Work/main.c"),
        (r"\\server\share\main.c", "/repo", "file:////server/share/main.c"),
        (r"c:\REPO\src\main.c", r"C:\repo", "src/main.c"),
        ("src/main.c", r"C:\repo", "src/main.c"),
        (r"D:\main.c", r"C:\repo", "file:///D:/main.c"),
    ],
)
def test_paths_become_uris(name, directory, uri):
    assert file_uri(name, directory) == uri


@given(st.text("ab.:/\\ %#[\x00\u00e9\udcff"), st.sampled_from(["/repo", r"C:\repo"]))
def test_any_path_gives_a_legal_uri_that_does_not_climb(name, directory):
    uri = file_uri(name, directory)
    assert re.fullmatch(r"file:///([\w./:-]|%[0-9A-F]{2})*|(?!/)([\w./-]|%[0-9A-F]{2})+", uri, re.ASCII)
    assert uri.startswith("file:") or ".." not in unquote(uri).split("/")
