"""Watches the original image run, and gathers the evidence."""

from __future__ import annotations

import re
import struct
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import unicorn

from casehard.emulation.boot_test.cpu import UNWRITTEN
from casehard.emulation.boot_test.machine import Machine
from casehard.emulation.boot_test.trace import Kind
from casehard.isa.instruction import Flow, Instruction
from casehard.isa.riscv import registers as riscv
from casehard.isa.thumb import registers as thumb
from casehard.isa.thumb.decode import FIRST_WIDE
from casehard.model.evidence import Copy, Evidence
from casehard.model.memory import BANK
from casehard.model.ranges import Range, align_down, align_up, covered, merged, without

_BLOCK_EFFORT, _ACCESS_EFFORT, _FLUSH_EFFORT = 0.8, 2, 3000
_WRITTEN = re.compile(b"[^%s]+" % UNWRITTEN)
_UNWRITTEN_PAGE = UNWRITTEN * 4096
_SMALLEST_COPY = 8
_STORES_WITHOUT_COPY = 20_000  # then start-up is taken to be over
_SMALLEST_PAGE = 256
_USUAL_FRAME, _MOST_STACKS = 256, 128
_STACK_POINTERS = (8, 9)  # MSP and PSP, as `msr` numbers them


class Observer:
    """Its hooks make a run twenty times slower. `look_away` takes them off until new code runs."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._cpu, self._trace = machine, machine.cpu, machine.trace
        self.last_news = 0.0  # the effort at which new code last ran, or something was last copied
        self.is_watching = False
        self._hooks: list[int] = []
        self._edges: set[tuple[int, int]] = set()  # from the end of one block to the start of the next
        self._blocks: dict[int, int] = {}  # a start for each end
        self._code: set[int] = set()  # every halfword that has run
        self._previous = 0
        self._read_by: dict[int, tuple[int, int]] = {}  # by address in flash: the first load, and the size
        self._literal_loads: dict[int, bool] = {}
        self._loaded: deque[tuple[int, int, int]] = deque(maxlen=16)  # the last loads from flash, until stored
        self._origins: dict[int, int] = {}  # for each byte of RAM, where it was first copied from
        self._stores_left = _STORES_WITHOUT_COPY
        self._store_hooks: list[int] = []
        self._pointers: dict[int, int] = {}  # by value, where it was first seen
        self._stacks: list[list[int]] = []  # the lowest and the highest sp of each
        self._has_switched = False
        self._unscanned: set[int] = set()  # the ends of blocks
        self._handlers: set[int] = set()
        self._suspended: set[int] = set()
        self._resumed: set[int] = set()
        machine.on_start, machine.on_exception, machine.on_resume = self._on_start, self._on_exception, self._on_resume
        self.watch()

    def watch(self) -> None:
        self._unhook(self._store_hooks, self._hooks)
        self._hooks = [self._cpu.hook(unicorn.UC_HOOK_BLOCK, self._on_block)]
        for span in merged([*self._machine.board.flash, *self._machine.image.loaded]):
            self._hooks.append(self._cpu.hook(unicorn.UC_HOOK_MEM_READ, self._on_load, span))
        for span in self._machine.board.ram if self._stores_left > 0 else ():
            self._store_hooks.append(self._cpu.hook(unicorn.UC_HOOK_MEM_WRITE, self._on_store, span))
        self._cpu.unicorn.ctl_flush_tb()
        self._trace.effort += _FLUSH_EFFORT
        self.is_watching = True

    def look_away(self) -> None:
        self._unhook(self._store_hooks, self._hooks)
        self._hooks = [self._cpu.hook(unicorn.UC_HOOK_EDGE_GENERATED, self._on_translation)]
        self._cpu.unicorn.ctl_flush_tb()
        self.is_watching = False

    def _unhook(self, *hook_lists: list[int]) -> None:
        for hooks in hook_lists:
            for hook in hooks:
                self._cpu.unicorn.hook_del(hook)
            hooks.clear()

    def between_slices(self) -> None:
        if self._stores_left <= 0:
            self._unhook(self._store_hooks)
        self._note_stack(self._previous)

    def _on_start(self) -> None:
        self._previous = 0  # the last block may not have run to its end

    def _on_translation(self, _unicorn: object, block: Any, _previous: object, _data: object) -> None:
        if block.pc not in self._code:
            self._machine.stop_for(self._watch_again)

    def _watch_again(self) -> None:
        """No hook has seen how the core came here. The link register tells if it was a call by pointer."""
        pc, link = self._machine.pc, self._cpu.get(self._machine.link_register) & ~1
        *_, call = (None, *self._instructions(link)) if link in self._blocks else (None,)
        if call and call.flow is Flow.INDIRECT_CALL and self._machine.register(max(call.m, call.n)) & ~1 == pc:
            self._edges.add((link, pc))
        self.watch()
        self.last_news = self._trace.effort

    def _on_block(self, _unicorn: object, address: int, size: int, _data: object) -> None:
        self._trace.effort += _BLOCK_EFFORT
        edge, self._previous = (self._previous, address), address + size
        if edge not in self._edges:
            self._edges.add(edge)
            self._blocks[address + size] = min(address, self._blocks.get(address + size, address))
            if edge[0] or address not in self._code:
                self.last_news = self._trace.effort
            self._code.update(range(address, address + size, 2))
            self._note_stack(edge[0])

    def _on_exception(self, suspended_at: int, handler: int) -> None:
        self._previous = 0
        self._suspended.update(range(suspended_at, suspended_at + 6, 2))  # a handler may step over an instruction
        self._handlers.add(handler)

    def _on_resume(self, address: int) -> None:
        self._previous = 0
        self._resumed.add(address)
        self._has_switched |= address not in self._suspended

    def _note_stack(self, block_end: int) -> None:
        """A lower sp deepens the stack above it, unless it lies far and the firmware may have changed stacks."""
        if self._stacks and block_end:
            self._unscanned.add(block_end)
        sp = self._cpu.get(self._machine.sp_register)
        if any(low <= sp <= high for low, high in self._stacks) or sp - 1 not in self._cpu:
            return
        above = min((stack for stack in self._stacks if stack[0] > sp), default=None)
        depth = above[0] - sp if above else BANK
        if above and (depth <= _USUAL_FRAME or (depth < BANK and not self._may_have_switched())):
            above[0] = sp
        elif len(self._stacks) < _MOST_STACKS:
            self._stacks.append([sp, sp])

    def _may_have_switched(self) -> bool:
        """Decoding is slow, so blocks are only looked at once this is asked."""
        ends, self._unscanned = self._unscanned, set()
        instructions = (instruction for end in ends for instruction in self._instructions(end))
        self._has_switched = self._has_switched or any(map(self._loads_sp, instructions))
        return self._has_switched

    def _loads_sp(self, instruction: Instruction) -> bool:
        """Whether it gives sp a value that comes neither from sp nor from the frame pointer."""
        if instruction.name == "msr":
            return instruction.operands["k"] in _STACK_POINTERS
        sp, frame_pointer = (thumb.SP, 7) if self._machine.code_bit else (riscv.SP, riscv.SAVED[0])
        is_popped = instruction.access is not None and sp in instruction.access.registers
        is_derived = instruction.reads & (1 << sp | 1 << frame_pointer) and not instruction.name.startswith("csr")
        return bool(instruction.writes >> sp & 1) and (is_popped or not is_derived)

    def _addresses(self, block_end: int) -> Iterator[int]:
        address = self._blocks[block_end]
        code = self._cpu.read(address, block_end - address)
        halfwords = iter(struct.unpack(f"<{len(code) // 2}H", code[: len(code) & ~1]))
        for halfword in halfwords:
            yield address
            is_wide = halfword >= FIRST_WIDE if self._machine.code_bit else halfword & 3 == 3
            address += 4 if is_wide and next(halfwords, None) is not None else 2

    def _instructions(self, block_end: int) -> Iterator[Instruction]:
        return filter(None, map(self._machine.decode, self._addresses(block_end)))

    def _on_load(self, _unicorn: object, _access: int, address: int, size: int, _value: int, _data: object) -> None:
        self._trace.effort += _ACCESS_EFFORT
        if address not in self._read_by and not self._is_literal_load(load := self._machine.pc):
            self._read_by[address] = load, size
            if self._store_hooks:
                self._loaded.append((address, size, self._cpu.number(address, size)))
        self._machine.after_memory_hook()

    def _is_literal_load(self, load: int) -> bool:
        if load not in self._literal_loads:
            instruction = self._machine.decode(load) if self._machine.code_bit else None
            self._literal_loads[load] = bool(instruction and instruction.access and instruction.access.base == thumb.PC)
        return self._literal_loads[load]

    def _on_store(self, _unicorn: object, _access: int, address: int, size: int, value: int, _data: object) -> None:
        self._trace.effort += _ACCESS_EFFORT
        self._machine.after_memory_hook()
        for entry in self._loaded:
            if entry[1] == size and entry[2] == value & (1 << 8 * size) - 1:
                self._loaded.remove(entry)
                self.last_news = self._trace.effort
                for offset in range(size):
                    self._origins.setdefault(address + offset, entry[0] + offset)
                return
        if self._origins:  # before the first copy, start-up may clear any amount of RAM
            self._stores_left -= 1

    def _ram_written(self) -> list[Range]:
        runs = list[Range]()
        for span in self._machine.board.ram:
            for offset in range(0, span.size, len(_UNWRITTEN_PAGE)):
                if (page := self._cpu.banks[span][offset : offset + len(_UNWRITTEN_PAGE)]) != _UNWRITTEN_PAGE:
                    runs += (Range(*run.span()).shifted(span.start + offset) for run in _WRITTEN.finditer(page))
        return without(merged(runs, bridge=3), self._machine.image.loaded)

    def note_pointers(self) -> None:
        """Variables change, so this is worth doing several times, above all early on."""
        code = self._machine.image.loaded
        for span in self._ram_written():
            start = align_down(span.start, 4)
            data = self._cpu.read(start, align_up(span.end, 4) - start)
            self._trace.effort += len(data) / 100
            words = struct.unpack_from(f"<{len(data) // 4}I", data)
            places = dict(zip(words, range(start, span.end, 4), strict=False))
            for word in places.keys() - self._pointers.keys():
                if any(word in loaded for loaded in code):
                    self._pointers[word] = places[word]

    def _copies(self) -> Iterator[Copy]:
        numbered = enumerate(sorted(self._origins.items()))
        for _, group in groupby(numbered, key=lambda entry: (entry[1][0] - entry[0], entry[1][1] - entry[0])):
            (_, (target, source)), *rest = group
            copy = Copy(Range(source, source + len(rest) + 1), target)
            if copy.source.size >= _SMALLEST_COPY and covered(copy.source, self._machine.image.loaded):
                yield copy

    def _flash_written(self) -> Iterator[Range]:
        """A controller is told the page to erase by its address. In flash at zero, a single bit is rather a flag."""
        spare = without(self._machine.board.flash, self._machine.image.loaded)
        for kind, address, value, size in set(self._trace.events):
            if kind is not Kind.WRITE or isinstance(value, bytes):
                continue
            if any(address in span for span in self._machine.board.flash):
                yield Range(address, address + size)
            elif value % 1024 == 0 and (value >= BANK or value.bit_count() > 1) and any(value in s for s in spare):
                yield Range(value, value + _SMALLEST_PAGE)

    def _is_return(self, instruction: Instruction) -> bool:
        if not self._machine.code_bit:
            return instruction.flow is Flow.INDIRECT_JUMP and instruction.n in (riscv.RA, riscv.T0)
        return instruction.access.base == thumb.SP if instruction.access else instruction.m == thumb.LR

    def results(self) -> tuple[Evidence, set[int]]:
        """The evidence, and the entries of the functions that ran."""
        self.note_pointers()
        last = {end: at for end in self._blocks for at in self._addresses(end)}  # each block's last instruction
        endings = {end: found for end, at in last.items() if (found := self._machine.decode(at))}
        return_addresses = {end for end, found in endings.items() if found.flow in (Flow.CALL, Flow.INDIRECT_CALL)}
        targets, entries = defaultdict[int, set[int]](set), {self._machine.board.start, *self._handlers}
        for end, target in self._edges:
            if (ending := endings.get(end)) is None or target == end:
                continue
            if ending.name == "mret":
                self._resumed.add(target)
            elif ending.flow is Flow.INDIRECT_CALL or (
                ending.flow is Flow.INDIRECT_JUMP and target not in return_addresses and not self._is_return(ending)
            ):
                targets[last[end]].add(target)
            if end in return_addresses:
                entries.add(target)
        reads = defaultdict[int, list[Range]](list)
        for address, (load, size) in self._read_by.items():
            reads[load].append(Range(address, address + size))
        stacks = [Range(min(low, high - 4), high) for low, high in self._stacks[:1]]  # even if nothing was pushed
        stacks += [Range(low, high) for low, high in self._stacks[1:] if low < high]
        stacked = return_addresses | self._suspended
        tasks = self._resumed - self._suspended
        evidence = Evidence(
            targets={site: frozenset(found) for site, found in targets.items()},
            reads={load: tuple(merged(spans)) for load, spans in reads.items()},
            copies=tuple(copy for copy in self._copies() if not any(copy.target in stack for stack in stacks)),
            pointers=frozenset(
                word
                for word, place in self._pointers.items()
                if word & ~1 not in stacked and not any(place in stack for stack in stacks)
            ),
            ram_written=tuple(self._ram_written()),
            flash_written=tuple(merged(self._flash_written())),
            stacks=tuple(stacks),
            vector_tables=frozenset(self._machine.vector_tables),
            handlers=frozenset(self._handlers),
            tasks=frozenset(tasks),
        )
        return evidence, entries | tasks
