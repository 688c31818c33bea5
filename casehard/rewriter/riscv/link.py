"""Pins old entries, packs functions and routines into flash, and produces the bytes to write."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from casehard.image.image import Image
from casehard.isa.instruction import Instruction
from casehard.isa.layout import Address, Data, Label
from casehard.isa.riscv.arithmetic import moved_register
from casehard.isa.riscv.assembler import JUMP_REACH, OPPOSITE, Block
from casehard.isa.riscv.items import Branch, Item, Jump, Relative, Slots
from casehard.isa.riscv.machine import TRAP
from casehard.isa.riscv.registers import RA
from casehard.model.errors import AUDIT_INSTEAD, RefusalError
from casehard.model.ranges import Range, common, covered, merged
from casehard.rewriter.output import Layout, Placed
from casehard.rewriter.program import RESET
from casehard.rewriter.riscv.lift import RiscVProgram
from casehard.rewriter.riscv.lower import Fragments, assembled, lower
from casehard.rewriter.space import Space, lack_of_flash
from casehard.rewriter.unwinding import Unwinder, with_frame_labels

LABEL_SIZE = JUMP_SIZE = 4
_WIDEST_ALIGNMENT = 256


@dataclass
class Pins:
    space: Space
    far: bool  # the code spans more than a `jal` reaches
    functions: list[int] = field(default_factory=list)
    looked_up: list[int] = field(default_factory=list)  # functions with no room for a pin
    entry_stubs: list[int] = field(default_factory=list)  # pins with no label
    forced: dict[int, Hashable] = field(default_factory=dict)  # where the core itself goes, and what that leads to


def is_far(program: RiscVProgram, spare: Sequence[Range]) -> bool:
    """By a generous guess at the code's new size."""
    code = merged(span for function in program.all_functions() for span in function.code)
    nodes = (node for function in program.all_functions() for node in function.nodes)
    growth = 8192 + sum(32 * node.edited + 4 * len(node.targets) + 1 for node in nodes)
    reach = [
        *common(code, program.image.loaded),
        *(Range(span.start, min(span.end, span.start + growth)) for span in spare),
    ]
    return max(span.end for span in reach) - min(span.start for span in reach) + sum(s.size for s in code) >= JUMP_REACH


def plan_pins(
    program: RiscVProgram,
    forced: Mapping[int, Hashable],
    reclaim: bool,
    labelled: bool,
    far: bool,
    pinning: bool = True,
) -> Pins:
    pins = Pins(Space(program.reclaimable if reclaim else ()), far, forced=dict(forced))
    needed = Space(program.reclaimable)
    for address in forced:
        if not program.image.read(address, 2):
            reason = "a trap handler runs from RAM, and only the passes that take over mtvec can run it from flash"
            raise RefusalError(address, reason, "add the pass shadow-stack")
        span = Range(address, address + JUMP_SIZE * (1 + (far and address == program.vectors[RESET])))
        if not needed.claim(span):
            raise RefusalError(address, "the core starts here, and there is no room for a jump", AUDIT_INSTEAD)
        pins.space.claim(span)
    main_run = next(span for span in program.image.loaded if program.image.entry in span)
    gates = {at for at in program.entry_stubs if at not in forced and pins.space.claim(Range(at, at + JUMP_SIZE))}
    for address, function in program.functions.items():
        if function.address_taken:
            wanted = Range(address - LABEL_SIZE * labelled, address + JUMP_SIZE * (address not in gates))
            fits = pinning and not far and covered(wanted, [main_run]) and (not wanted.size or pins.space.claim(wanted))
            (pins.functions if fits else pins.looked_up).append(address)
    pins.entry_stubs = sorted(gates - set(pins.functions))
    return pins


def _references(items: Sequence[Item]) -> Iterator[Hashable]:
    for item in items:
        if isinstance(item, Jump | Branch):
            yield item.target
        elif isinstance(item, Slots):
            yield from item.targets
        elif isinstance(item, Relative | Data):
            value = item.target if isinstance(item, Relative) else item.value
            yield from [value.name] if isinstance(value, Address) else []


def _telling_places(items: Sequence[Item]) -> list[Item]:
    """A failed check links ra on its way to a violation, so that the record can say where it was."""
    told: list[Item] = []
    for item in items:
        if not (
            isinstance(item, Jump | Branch) and isinstance(item.target, str) and item.target.startswith("violation_")
        ):
            told.append(item)
        elif isinstance(item, Jump):
            told.append(Jump(item.target, RA))
        else:
            skip = Branch(OPPOSITE[item.name], item.first, item.second, passed := object())
            told += [skip, Jump(item.target, RA), Label(passed)]
    return told


def _is_own(name: Hashable) -> bool:
    """Handlers reach the routines with no register to spare, so the two always lie together."""
    return isinstance(name, str) or (isinstance(name, tuple) and name[0] == "handler")


def pack(
    blocks: Mapping[Hashable, Block],
    fixed: Mapping[Hashable, int],
    holes: Space,
    spare: Sequence[Range],
    together: Collection[Hashable] = (),
) -> dict[Hashable, int]:
    """Each block's start. They go largest first, into the holes and then spare flash, where `together` always go."""
    starts, tail, short = dict(fixed), Space(spare), 0
    for name, block in sorted(blocks.items(), key=lambda entry: (entry[0] not in together, -entry[1].size)):
        if name not in starts:
            start = None if name in together else holes.best_fit(block.size, block.alignment)
            if start is None and (start := tail.first_fit(block.size, block.alignment)) is None:
                short += block.size + block.alignment
            starts[name] = start or 0
    if short:
        raise lack_of_flash(short, spare)
    return starts


def padding_between(
    blocks: Mapping[Hashable, Block], starts: Mapping[Hashable, int], image: Image, spare: Sequence[Range]
) -> list[Range]:
    """The spare flash that the blocks take, with what their alignment leaves between them."""
    used = [Range(start, start + blocks[name].size) for name, start in starts.items()]
    edges = [Range(span.end - 1, span.end) for span in image.loaded]
    return common(merged([*common(used, spare), *edges], _WIDEST_ALIGNMENT), spare)


class Linker:
    """`routine` gives the items of an added block by its name, or None. Those that nothing refers to are left out."""

    def __init__(self, program: RiscVProgram, pins: Pins, routine: Callable[[Hashable], list[Item] | None]) -> None:
        self._program, self._pins, self._routine = program, pins, routine
        fragments = Fragments(program, enabled=not pins.far)
        listings: dict[Hashable, list[Item]] = {
            f.symbol: lower(program, f, fragments) for f in program.moved_functions()
        }
        listings |= {name: assembled(pieces, program) for name, pieces in fragments.labelled.items()}
        listings = {name: with_frame_labels(_telling_places(items), program.frames) for name, items in listings.items()}
        wanted = [*pins.forced.values(), *(name for items in listings.values() for name in _references(items))]
        while wanted:
            if isinstance(name := wanted.pop(), str) and name not in listings and (items := routine(name)) is not None:
                listings[name] = items
                wanted += _references(items)
        self._blocks = {name: self._block(name, items) for name, items in listings.items()}
        self._starts: dict[Hashable, int] = {}
        self._gaps: list[Range] = []
        self._code: dict[Block, bytes] = {}

    def _block(self, name: Hashable, items: list[Item]) -> Block:
        if self._pins.far and _is_own(name):
            items = [_reaching_functions(item) for item in items]
        return Block(items, self._program.core, self._pins.far and not _is_own(name))

    def renew(self, name: str) -> None:
        """After a change to a routine that leaves its size alone."""
        if name in self._blocks:
            self._blocks[name] = self._block(name, self._routine(name) or [])

    def place(self, spare: Sequence[Range]) -> None:
        """A pinned function that still fits at its old address needs no jump."""
        space = self._pins.space
        for address in (*self._pins.functions, *self._pins.entry_stubs):
            block = self._blocks["function", address]
            rest = Range(address + JUMP_SIZE, address + block.size)
            if address % block.alignment == 0 and (rest.size <= 0 or space.claim(rest)):
                self._starts["function", address] = address
        together = {name for name in self._blocks if self._pins.far and _is_own(name)}
        self._starts = pack(self._blocks, self._starts, space, spare, together)
        self._gaps = padding_between(self._blocks, self._starts, self._program.image, spare)

    def layout(self, aliases: Mapping[str, Hashable], label: bytes, reclaimed: Sequence[Range]) -> Layout:
        symbols = self._starts | {f.symbol: f.address for f in self._program.functions.values() if f.stays}
        for name, block in self._blocks.items():
            symbols |= {
                inner: self._starts[name] + offset for inner, offset in block.labels.items() if isinstance(inner, str)
            }
        symbols |= {alias: symbols[name] for alias, name in aliases.items()}
        layout = Layout(
            TRAP, list(reclaimed), symbols, self._program.image.entry, gaps=self._gaps, code_bit=0, code_mark="$x"
        )
        for name, block in self._blocks.items():
            start = self._starts[name]
            layout.writes[start] = self._code[block] = self._code.get(block) or block.encode(start, symbols)
            data = [Range(*offsets).shifted(start) for offsets in block.data_spans()]
            layout.placed[name] = Placed(Range(start, start + block.size), data, block.labels)
        layout.unwinder = Unwinder(self._program.frames, _addend)
        pinned = {address: ("function", address) for address in self._pins.functions}
        layout.writes |= {address - LABEL_SIZE: label for address in pinned if label}
        layout.call_labels = [Range(address - LABEL_SIZE, address) for address in pinned if label]
        for address, name in (
            pinned | {at: ("function", at) for at in self._pins.entry_stubs} | self._pins.forced
        ).items():
            if symbols[name] != address:
                far = self._pins.far and address == self._program.vectors[RESET]
                layout.writes[address] = code = Block([Jump(name)], self._program.core, far).encode(address, symbols)
                layout.pins.append(Range(address, address + len(code)))
        return layout


def _addend(instruction: Instruction) -> tuple[int, int] | None:
    if instruction.name == "addi":
        return instruction.n, instruction.imm or 0
    return None if (source := moved_register(instruction)) is None else (source, 0)


def _reaching_functions(item: Item) -> Item:
    if isinstance(item, Jump) and isinstance(item.target, tuple) and item.target[0] == "function":
        return Jump(item.target, item.link, item.via, always_far=True)
    return item
