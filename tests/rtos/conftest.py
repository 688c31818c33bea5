import pytest

from tests.rtos.support import rules_for


@pytest.fixture(scope="session")
def kernel(hardened):
    """A stripped kernel and its hardened copy. `rules` is open, at-boot, listed or isolated."""

    def get(program, board, rules="open"):
        return hardened(program, board, **({} if rules == "open" else {"tasks": rules_for(rules, program, board)}))

    return get
