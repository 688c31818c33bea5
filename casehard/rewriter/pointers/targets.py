"""Decides which calls may reach only a constant table's entries, and which functions then need no label.

A label that is missed ends in a violation in the field. So a function loses its label only if every place that holds
its address is accounted for, and in any doubt a call keeps the ordinary check.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from casehard.isa.layout import word
from casehard.isa.thumb.registers import IP
from casehard.model.ranges import Range
from casehard.rewriter.frames import Frames
from casehard.rewriter.pointers.constant_data import ConstantData, span_at
from casehard.rewriter.pointers.flow import PointerCall, PointerFlow
from casehard.rewriter.pointers.leftovers import leftovers
from casehard.rewriter.pointers.numbers import Extent, Numbers
from casehard.rewriter.program import Function, Node, Program

MOST_ENTRIES = 32  # each costs a comparison in flash
_MOST_ROWS = 1 << 14
_MOST_BIAS = 1024  # how far before its table a base may lie, as in `table[key - '0']`
_LOWER_HALF = 2048  # on RISC-V, what may yet be added to the upper half of an address, or taken from it
_ERASED = 0xFFFF_FFFF


class _Targets:
    def __init__(self, program: Program, frames: Frames, writable: Sequence[Range]) -> None:
        self._program, self._image, self._width = program, program.image, frames.width
        self._data = ConstantData(program, writable)
        self._flow = PointerFlow(program, frames, self._data)
        self._escaped = self._flow.escaped
        self._columns: set[Numbers] = set()
        self.entries: dict[Node, tuple[int, ...]] = {}
        for call in self._flow.calls:
            self._settle(call)

    def _function_at(self, place: int) -> int | None:
        """Returns the function that the word at this place points to."""
        address = (self._image.number(place, self._width) or 0) - self._program.code_bit
        function = self._program.functions.get(address)
        return address if function and function.address_taken else None

    def _rows(self, column: Numbers) -> range:
        """Returns every place from which the call may take its target; nothing if that is in doubt."""
        block, step = self._data.block_at(column.low), column.step or self._width
        if block is None or column.high not in block:
            return range(0)
        if column.extent is Extent.INDEXED and not 0 <= column.low - self._data.first_object(block) < step:
            return range(0)
        if column.extent is not Extent.EXACT and self._function_at(column.low) is None:
            return range(0)
        rows = range(column.low, column.high + 1 if column.extent is Extent.EXACT else block.end, step)
        return rows if len(rows) <= _MOST_ROWS else range(0)

    def _table_of(self, call: PointerCall) -> set[int]:
        """Returns the entries of the constant table that the call goes through, if it plainly does."""
        jump, program = call.node.instruction, self._program
        if call.target is None or not call.target.is_loaded or jump is None or jump.name == "mov" or jump.imm:
            return set()
        if program.code_bit and call.node.register >= IP:  # the search needs ip
            return set()
        rows = self._rows(call.target)
        entries = {entry for place in rows if (entry := self._function_at(place)) is not None}
        words = {self._image.number(place) or 0 for place in rows}
        is_patched_later = call.target.extent is Extent.EXACT and _ERASED in words
        leaves_image = any(program.exempt.is_external(pointer & ~1) for pointer in words if pointer)
        agrees_with_boot_test = entries.issuperset(program.evidence.targets.get(call.node.address, ()))
        is_plain = agrees_with_boot_test and not is_patched_later and not leaves_image
        return entries if is_plain and len(entries) <= MOST_ENTRIES else set()

    def _settle(self, call: PointerCall) -> None:
        inputs, node = self._flow.inputs, call.node
        arguments = self._program.convention.arguments
        if (entries := self._table_of(call)) and call.target:
            self.entries[node] = tuple(sorted(entries))
            self._columns.add(call.target)
            passed = arguments & -arguments & ~(1 << node.register)  # a function may return its first argument
            for entry in entries:
                passed |= inputs.used_by(entry)
            # Compilers call through the last argument register that is free. Few functions are passed to themselves.
            if (arguments & (1 << node.register) - 1).bit_count() >= 3:
                passed &= ~(1 << node.register)
        else:
            passed = arguments | 1 << node.register
        self._escaped.update(value for register, value in call.registers.items() if passed >> register & 1)

    def _reach(self, value: Numbers) -> Range:
        """Returns the bytes that an escaped value holds a copy of, or through which it may be read."""
        block = self._data.block_at(value.high)
        if value.is_loaded and value.extent is Extent.EXACT:
            return Range(value.low, value.high + self._width)
        if value.is_address and value.extent is Extent.INDEXED:
            return Range(value.low, max(block.end if block else 0, value.high + _MOST_BIAS))
        if not self._program.code_bit and not value.step and value.low % (2 * _LOWER_HALF) == 0:
            last = self._data.block_at(value.low + _LOWER_HALF)
            return Range(value.low - _LOWER_HALF, last.end if last else value.low + _LOWER_HALF)
        if not value.is_address and value.step:
            return Range(0, 0)
        first = self._data.block_at(value.low) or block
        return Range(value.low, block.end if block else value.high + 1) if first else Range(0, 0)

    def _is_only_followed(self, number: int, harmless: Sequence[Range] = ()) -> bool:
        """Returns whether no word but a literal holds the number, apart from those in `harmless`."""
        places = self._image.occurrences(word(number))
        return all(span_at(self._data.literals, at) or any(at in span for span in harmless) for at in places)

    def _has_other_names(self, table: Range, block: Range, tables: Sequence[Range]) -> bool:
        """Returns whether a pointer that was not followed may lead into the table, or to a structure that holds it."""
        for name in self._data.names_in(Range(block.start, table.end)):
            is_string = name < self._data.first_object(block)  # which a row may have as its name
            if not self._is_only_followed(name, tables if is_string else []):
                return True
            if name in self._program.used_by_code and name not in self._flow.formed:
                return True
        return False

    def _is_read_elsewhere(self, table: Range) -> bool:
        """Returns whether the boot test saw a load read the table that was not known to."""
        unknown = (spans for site, spans in self._program.evidence.reads.items() if site not in self._flow.loads)
        return any(span.overlaps(table) for spans in unknown for span in spans)

    def _sure_rows(self, column: Numbers) -> range:
        """Returns the rows that surely belong to the table. Without an end, what follows its pointers may not."""
        rows = self._rows(column)
        if column.extent is Extent.EXACT:
            return rows
        return rows[: sum(1 for _ in takewhile(lambda place: self._function_at(place) is not None, rows))]

    def _private_places(self) -> Iterator[int]:
        """Yields the words of the tables from which only the calls in `entries` take a target."""
        reaches = (
            [(value, reach) for value in self._escaped if (reach := self._reach(value)).size] if self._columns else []
        )
        columns = [self._sure_rows(column) for column in self._columns]
        tables = [Range(rows[0] - max(0, rows.step - self._width), rows[-1] + rows.step) for rows in columns]
        for rows in columns:
            table, block = Range(rows[0], rows[-1] + self._width), self._data.block_at(rows[0])
            if block is None or self._has_other_names(table, block, tables):
                continue
            words = [Range(place, place + self._width) for place in rows]
            near = [value for value, reach in reaches if reach.overlaps(table)]
            is_copied = any(
                not value.is_loaded or any(value.is_on_grid(at) for span in words for at in range(span.start, span.end))
                for value in near
            )
            if not is_copied and not any(map(self._is_read_elsewhere, words)):
                yield from rows

    def needless_labels(self) -> Iterator[Function]:
        """Yields the functions whose address only private tables hold, and the handlers that code only compares."""
        program, evidence = self._program, self._program.evidence
        places = defaultdict[int | None, list[Range]](list)
        for place in self._private_places():
            places[self._function_at(place)].append(Range(place, place + 1))
        escaped = {value.low for value in self._escaped if not value.step and not value.is_loaded}
        narrowed = {node.address for node in self.entries}
        narrowed -= {call.node.address for call in self._flow.calls if call.node not in self.entries}
        entered = set(evidence.tasks).union(*(to for site, to in evidence.targets.items() if site not in narrowed))
        entered |= evidence.handlers - set(program.vectors.values())
        for address, function in program.functions.items():
            pointer = address + program.code_bit
            is_loose = pointer in escaped or pointer in evidence.pointers or address in entered
            if not function.address_taken or function.may_have_hidden_pointer or is_loose:
                continue
            harmless = places.get(address, [])
            # The flow can lose an address that code forms. That of a handler is seldom formed but to compare it.
            is_compared_handler = pointer in self._flow.formed and address in program.vectors.values()
            is_followed = is_compared_handler if pointer in program.used_by_code else bool(harmless)
            if is_followed and self._is_only_followed(pointer, [program.vector_table, *harmless]):
                yield function


def narrow_targets(program: Program, frames: Frames, writable: Sequence[Range]) -> None:
    """Fills in `table_entries` of the calls through constant tables, and marks the functions that need no label."""
    if program.left_out or program.loose_ends:  # code that cannot be followed may use any table
        return
    found = _Targets(program, frames, writable)
    for node, entries in found.entries.items():
        node.table_entries = entries
    if program.entry_stubs or program.exempt.calls_back:  # code outside the image may read a table too
        return
    for function in (*found.needless_labels(), *leftovers(program)):
        function.is_pointer_confined = True
