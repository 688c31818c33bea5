"""Each claim of the threat model has a row in claims.toml, and each test that a row names exists."""

import re
import tomllib
from pathlib import Path

TESTS = Path(__file__).parents[1]
TABLE = tomllib.loads(Path(__file__).with_name("claims.toml").read_text())


def claims_in(page):
    """Yields each sentence ahead of the first section, and each bullet and each row of a table."""
    page = re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", page)  # a link counts by its text
    for number, section in enumerate(page.split("\n## ")):
        for block in section.strip().split("\n\n")[1:]:
            if block.startswith("|"):
                yield from block.splitlines()[2:]
            elif block.startswith("- "):
                yield from (" ".join(bullet.split()) for bullet in re.split(r"^- ", block, flags=re.MULTILINE)[1:])
            elif number == 0:
                yield from re.split(r"(?<=\.) ", " ".join(block.split()))


CLAIMS = list(claims_in((TESTS.parent / "docs/threat-model.md").read_text()))


def test_no_claim_lacks_a_row():
    assert [claim for claim in CLAIMS if not any(words in claim for words in TABLE)] == []


def test_each_row_is_for_one_claim():
    assert [words for words in TABLE if sum(words in claim for claim in CLAIMS) != 1] == []


def test_each_promise_has_a_test():
    """The properties, and all that is said of the attacker, stand ahead of what is out of scope."""
    promises = CLAIMS[: next(number for number, claim in enumerate(CLAIMS) if claim.startswith("DMA"))]
    untested = [words for words, tests in TABLE.items() if isinstance(tests, str) or not tests]
    assert [words for words in untested if any(words in claim for claim in promises)] == []


def exists(test):
    name, *scenarios = test.split()
    file, _, function = name.partition("::")
    source = (TESTS / file).read_text()
    known = source + (TESTS / "support/attacks.py").read_text()
    has_function = f"\ndef {function}(" in source if function else "\ndef test_" in source
    return has_function and all(f'"{scenario}"' in known for scenario in scenarios)


def test_each_test_exists_with_its_scenarios():
    assert [test for tests in TABLE.values() if isinstance(tests, list) for test in tests if not exists(test)] == []
