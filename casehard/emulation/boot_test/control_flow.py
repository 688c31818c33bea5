"""Which code the original ran, and how control got there: the evidence about calls, handlers and tasks."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator

from casehard.emulation.boot_test.machine import Machine
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv import registers as riscv
from casehard.isa.thumb import registers as thumb
from casehard.isa.thumb.decode import FIRST_WIDE


class ControlFlow:
    """The blocks that have run, each known by the address behind it, and the edges between them."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._cpu = machine, machine.cpu
        self.edges: set[tuple[int, int]] = set()  # from the end of one block to the start of the next
        self.code: set[int] = set()  # every halfword that has run
        self.handlers: set[int] = set()
        self.suspended: set[int] = set()  # where an exception may return to the code that it interrupted
        self.resumed: set[int] = set()  # where one did return
        self._blocks: dict[int, int] = {}  # a start for each end

    def add_edge(self, source: int, start: int, end: int) -> None:
        """Notes that the block from `start` to `end` ran behind the one that ends at `source`."""
        self.edges.add((source, start))
        self._blocks[end] = min(start, self._blocks.get(end, start))
        self.code.update(range(start, end, 2))

    def add_unseen_call(self) -> None:
        """Adds the edge to pc, which no hook has seen, if the link register shows that it was a call by pointer."""
        pc, link = self._machine.pc, self._cpu.get(self._machine.link_register) & ~1
        *_, call = (None, *self.instructions(link)) if link in self._blocks else (None,)
        if call and call.flow is Flow.INDIRECT_CALL and self._machine.register(max(call.m, call.n)) & ~1 == pc:
            self.edges.add((link, pc))

    def _addresses(self, block_end: int) -> Iterator[int]:
        """The address of each instruction in a block, without decoding any."""
        address = self._blocks[block_end]
        code = self._cpu.read(address, block_end - address)
        halfwords = iter(struct.unpack(f"<{len(code) // 2}H", code[: len(code) & ~1]))
        for halfword in halfwords:
            yield address
            is_wide = halfword >= FIRST_WIDE if self._machine.code_bit else halfword & 3 == 3
            address += 4 if is_wide and next(halfwords, None) is not None else 2

    def instructions(self, block_end: int) -> Iterator[Instruction]:
        return filter(None, map(self._machine.decode, self._addresses(block_end)))

    def _is_return(self, instruction: Instruction) -> bool:
        if not self._machine.code_bit:
            return instruction.flow is Flow.INDIRECT_JUMP and instruction.n in (riscv.RA, riscv.T0)
        return instruction.access.base == thumb.SP if instruction.access else instruction.m == thumb.LR

    def results(self) -> tuple[dict[int, frozenset[int]], set[int], set[int]]:
        """The targets of each indirect call or jump, the entries of the functions that ran, and all return
        addresses.
        """
        last = {end: at for end in self._blocks for at in self._addresses(end)}  # each block's last instruction
        endings = {end: found for end, at in last.items() if (found := self._machine.decode(at))}
        return_addresses = {end for end, found in endings.items() if found.flow in (Flow.CALL, Flow.INDIRECT_CALL)}
        targets, entries = defaultdict[int, set[int]](set), {self._machine.board.start, *self.handlers}
        for end, target in self.edges:
            if (ending := endings.get(end)) is None or target == end:
                continue
            if ending.name == "mret":
                self.resumed.add(target)
            elif ending.flow is Flow.INDIRECT_CALL or (
                ending.flow is Flow.INDIRECT_JUMP and target not in return_addresses and not self._is_return(ending)
            ):
                targets[last[end]].add(target)
            if end in return_addresses:
                entries.add(target)
        return {site: frozenset(found) for site, found in targets.items()}, entries, return_addresses
