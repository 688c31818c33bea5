import pytest

from tests.rtos.support import rules_for


@pytest.fixture(scope="session")
def kernel(hardened):
    """A stripped kernel and its hardened copy. `rules` is open, at-boot, listed or isolated."""
    return lambda program, board, rules="open": hardened(program, board, tasks=rules_for(rules, program, board))
