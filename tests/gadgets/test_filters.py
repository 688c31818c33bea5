import pytest

from casehard.gadgets.selection import parse_bad_bytes
from tests.support import as_json, casehard_command
from tests.support.programs import BASE, functions, link

BODIES = {"pops": "pop {r4, pc}", "again": "pop {r4, pc}", "stores": "str r0, [r1]; blx r3", "traps": "svc 1"}
FAR = 0x2000 - BASE


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    source = f'{functions(**BODIES)}.section .far, "ax"\n{functions(far="mov sp, r0; pop {r0, pc}")}'
    return link("armv7m", source, tmp_path_factory.mktemp("filters") / "code.elf", "--section-start=.far=0x2000")


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("words", "offsets"),
    [
        ([], [0, 2, 4, 6, 8, FAR, FAR + 2]),
        (["--ending", "call", "--ending", "system-call"], [4, 6, 8]),
        (["--can", "load"], [0, 2, FAR, FAR + 2]),
        (["--can", "load", "--can", "pivot"], [FAR]),
        (["--function", "sto*", "--function", "traps"], [4, 6, 8]),
        (["--range", "0x1002:4"], [2, 4]),
        (["--section", ".far"], [FAR, FAR + 2]),
        (["--text", "STR  r0, [r1]"], [4]),
        (["--regex", r"^pop \{r[0-3]"], [FAR + 2]),
        (["--bad-bytes", "20,03-07"], [0, 8]),
        (["--unconfined-store"], [4]),
        (["--stitchable", "--range", "0x1006:4"], [6]),
        (["--unreachable"], []),
        (["--reason", "entry"], []),
    ],
)
def test_each_filter(image, words, offsets):
    report = as_json("gadgets", image, *words)
    assert [gadget["address"] - BASE for gadget in report["gadgets"]] == offsets
    assert report["summary"]["found"] == 7
    assert (report["selected"] or report["summary"])["found"] == len(offsets)


@pytest.mark.toolchain
def test_folding_keeps_the_addresses_and_the_counts(image):
    report = as_json("gadgets", image, "--fold")
    assert (len(report["gadgets"]), report["summary"]["found"]) == (6, 7)
    assert report["gadgets"][0]["duplicates"] == [BASE + 2]


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--section", ".txet"], "did you mean '.text'"),
        (["--function", "store"], "did you mean 'stores'"),
        (["--regex", "("], "no regular expression"),
        (["--bad-bytes", "0g"], "not a list of bytes"),
        (["--depth", "0"], "from 1 to 64"),
    ],
)
def test_a_filter_that_cannot_match_is_an_error(image, words, cause):
    done = casehard_command("gadgets", image, *words)
    assert (done.exit_code, cause in done.stderr) == (2, True)


@pytest.mark.parametrize("text", ["00,0a,0b", "000A0b", "0x00 0x0a-0x0b", r"\x00\x0a\x0b", "00|0a-0b"])
def test_bad_bytes_are_read_as_people_write_them(text):
    assert parse_bad_bytes(text) == b"\x00\x0a\x0b"
