"""Turns a plug-in's text into a patch, and attaches it. What the patch needs is read from its decoded instructions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from casehard.isa.instruction import EncodingError, bits
from casehard.model.errors import InputError
from casehard.model.options import RISC_V
from casehard.passes.plugins.assemblers import Assembler, RiscVAssembler, ThumbAssembler
from casehard.rewriter.program import Function, Node, Patch, Program

if TYPE_CHECKING:
    from casehard.rewriter.riscv.lift import RiscVProgram

MOST_SCRATCH = 4
_SCRATCH = re.compile(r"\{([0-9]{1,3})\}")
_LABEL = re.compile(r"([a-z_]\w*) ?: ?(.*)", re.ASCII)


def _lines(text: str, comment: str) -> list[str]:
    """One label or instruction to a line, spaced as our assemblers read it."""
    lines: list[str] = []
    for written in text.lower().splitlines():
        for statement in written.partition(comment)[0].split(";"):
            line = " ".join(statement.replace(",", ", ").split()).replace(" ,", ",")
            found = _LABEL.fullmatch(line)
            lines += [f"{found[1]}:", found[2]] if found else [line]
    return [line for line in lines if line]


class Inserter:
    """Adds one plug-in's text to a program, and counts the places."""

    def __init__(self, program: Program, arch: str, plugin: str) -> None:
        self.program, self.arch, self.places, self._plugin = program, arch, 0, plugin
        self._assembler: Assembler = (
            RiscVAssembler(cast("RiscVProgram", program).core) if arch in RISC_V else ThumbAssembler(arch == "armv6m")
        )
        self.functions: dict[int, list[Function]] = defaultdict(list)  # a handler that is also called has two copies
        self._nodes: dict[int, list[Node]] = defaultdict(list)
        for function in program.all_functions():
            if not function.trusted_as:  # the verifier would not judge a store there
                self.functions[function.address].append(function)
                for node in function.nodes:
                    self._nodes[node.address] += [node] if node.instruction else []

    def at_entry(self, address: int, text: str) -> None:
        """Adds the text at the entry of each function that starts at this address."""
        if address not in self.functions:
            raise self._error(f"no function starts at {address:#x}")
        patch = self._patch(text)
        for function in self.functions[address]:
            function.insert_at_entry(patch)
        self.places += 1

    def before(self, address: int, text: str) -> None:
        if not self._nodes.get(address):
            raise self._error(f"no function has an instruction at {address:#x}")
        patch = self._patch(text)
        for node in self._nodes[address]:
            node.insert_before(patch)
        self.places += 1

    def _error(self, problem: str) -> InputError:
        return InputError(f"the plug-in {self._plugin}: {problem}")

    def _patch(self, text: str) -> Patch:
        """The patch for a text. It is assembled with stand-in registers first, to learn what it needs to be lent."""
        assembler = self._assembler
        lines = _lines(text, assembler.comment)
        count = max((int(number) + 1 for line in lines for number in _SCRATCH.findall(line)), default=0)
        named = assembler.registers_in(" ".join(lines))
        stand_ins = [assembler.names[number] for number in assembler.lendable if not named >> number & 1][:count]
        if count > min(MOST_SCRATCH, len(stand_ins)):
            raise self._error(f"too few registers are left for {{{count - 1}}}; the last is {{{MOST_SCRATCH - 1}}}")
        sets_flags = self._assemble(lines, stand_ins)[1]
        return Patch(
            lambda scratch: self._assemble(lines, scratch.names)[0],
            count,
            sets_flags,
            keep=named,
            moves_sp=bool(named >> assembler.names.index("sp") & 1),  # a spill would shift what it reads there
        )

    def _assemble(self, lines: Sequence[str], scratch: Sequence[str]) -> tuple[str, bool]:
        """The listing, and whether it sets the flags."""
        assembler, listing, written = self._assembler, [], 0
        labels = [line[:-1] for line in lines if _LABEL.fullmatch(line) and line.endswith(":")]
        known = set(labels)
        if len(known) < len(labels):
            raise self._error("a label is defined twice")
        allowed = assembler.registers_in(" ".join(scratch)) | assembler.flags
        for line in lines:
            filled = _SCRATCH.sub(lambda found: scratch[int(found[1])], line)
            try:
                is_label = line.endswith(":") and line[:-1] in known
                text, writes = (line, 0) if is_label else assembler.assemble(filled, known)
            except EncodingError as error:
                raise self._error(f"cannot use `{line:.80}`: {error}") from error
            if forbidden := bits(writes & ~allowed):
                if forbidden[0] >= len(assembler.names):
                    raise self._error(f"`{line:.80}` changes state that cannot be saved")
                name = assembler.names[forbidden[0]]
                raise self._error(f"`{line:.80}` changes {name}; write to {{0}}, {{1}} and so on")
            listing.append(text)
            written |= writes
        return "\n".join(listing), bool(written & assembler.flags)
