"""What adding routines to an image takes on any core."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence

from casehard.isa.layout import Address, Data, word
from casehard.model.errors import InputError
from casehard.model.manifest import Routine
from casehard.model.options import ACTIONS
from casehard.model.ranges import parse_size
from casehard.rewriter.program import Program
from casehard.runtime.contract import Action
from casehard.runtime.listing import ALIASES


def _hook_address(program: Program, action: str) -> int:
    """Returns the function of the firmware that `--on-violation` names."""
    named = [symbol.value & ~1 for symbol in program.image.symbols if symbol.name == action and symbol.section]
    if not named and not action[:1].isdigit():
        raise InputError(f"--on-violation {action!r} is not {', '.join(ACTIONS)}, an address, or a symbol of the image")
    address = named[0] if named else parse_size(action) & ~1
    if address not in program.functions:
        raise InputError(f"--on-violation {action}: no function that can be called starts at {address:#010x}")
    return address


class AddedRoutines(ABC):
    """Collects the parameters of each routine, for its listing and for the manifest.

    The linker places only those that something refers to. `aliases` gains the functions that they call.
    """

    def __init__(self, program: Program, action: str, aliases: dict[str, Hashable]) -> None:
        self._parameters: dict[str, dict[str, int]] = {}
        self._action = Action(ACTIONS.index(action)) if action in ACTIONS else Action.HOOK
        if self._action is Action.HOOK:
            aliases["violation_hook"] = ("function", _hook_address(program, action))

    @abstractmethod
    def _add(self, name: str, **parameters: int) -> None: ...

    def _table(self, name: str, rows: Iterable[Sequence[int | Address]]) -> list[Data]:
        """Notes a table for the manifest, and returns its words."""
        self._parameters[name] = {}
        return [Data(entry if isinstance(entry, Address) else word(entry)) for row in rows for entry in row]

    def add_argument_checks(self, checks: Mapping[str, Mapping[str, int]]) -> None:
        for name, parameters in checks.items():
            self._add(name, **parameters)

    def hints(self, symbols: Mapping[Hashable, int]) -> tuple[Routine, ...]:
        """Returns the manifest's entries for the routines, tables and aliases that the linker has placed."""
        known = self._parameters | {alias: dict[str, int]() for alias in ALIASES}
        return tuple(Routine(name, symbols[name], parameters) for name, parameters in known.items() if name in symbols)
