"""The view of a program that plug-ins get. It stays the same when the rewriter changes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from casehard.passes.plugins.patches import Inserter


@dataclass(frozen=True)
class Function:
    """Addresses are those of the original image, without the Thumb bit."""

    address: int
    name: str  # function_ADDRESS if it has no symbol
    instructions: Mapping[int, str] = field(compare=False, repr=False)  # the mnemonic at each address


class Firmware:
    """The image that is being hardened. casehard makes it, and hands it to the plug-in."""

    def __init__(self, inserter: Inserter) -> None:
        image, self._inserter = inserter.program.image, inserter
        self.arch: str = inserter.arch
        self.symbols: Mapping[str, int] = {symbol.name: symbol.value for symbol in image.symbols if symbol.name}
        self.functions: tuple[Function, ...] = tuple(
            Function(
                address,
                image.function_names.get(address, f"function_{address:08x}"),
                dict(sorted((node.address, node.instruction.name) for node in copies[0].nodes if node.instruction)),
            )
            for address, copies in sorted(inserter.functions.items())
        )

    def insert_at_entry(self, function: Function, text: str) -> None:
        """`text` runs once each time that the function is entered. `{0}`, `{1}` and so on are scratch registers."""
        self._inserter.at_entry(function.address, text)

    def insert_before(self, address: int, text: str) -> None:
        """`text` runs whenever the instruction at `address` is about to."""
        self._inserter.before(address, text)
