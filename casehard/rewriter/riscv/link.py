"""Links a RISC-V program: pins its old entries, and packs its functions and routines into flash."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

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
from casehard.rewriter.output import Layout
from casehard.rewriter.packing import LABEL_SIZE, PinPlan, Space, pack, symbols_of
from casehard.rewriter.program import RESET
from casehard.rewriter.riscv.lift import RiscVProgram
from casehard.rewriter.riscv.lower import Fragments, assembled, lower
from casehard.rewriter.unwinding import Unwinder, with_frame_labels
from casehard.runtime.listing import Role, role_of

JUMP_SIZE = 4
_WIDEST_ALIGNMENT = 256


@dataclass
class Pins(PinPlan):
    far: bool  # the code spans more than a `jal` reaches
    forced: dict[int, Hashable]  # where the core itself goes, and what that leads to


def is_far(program: RiscVProgram, spare: Sequence[Range]) -> bool:
    """Returns whether the code may span more than a `jal` reaches, by a generous guess at its new size."""
    code = merged(span for function in program.all_functions() for span in function.code)
    nodes = (node for function in program.all_functions() for node in function.nodes)
    growth = 8192 + sum((32 if node.edited else 0) + 4 * len(node.targets) + 1 for node in nodes)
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
    """Claims the pins in old code, before anything is packed. Without `pinning`, every pointer is looked up."""
    pins = Pins(far, dict(forced), space=Space(program.reclaimable if reclaim else ()))
    needed = Space(program.reclaimable)
    for address in forced:
        if not program.image.read(address, 2):
            reason = "a trap handler runs from RAM, and only the passes that take over mtvec can run it from flash"
            raise RefusalError(address, reason, "add the pass shadow-stack")
        span = Range(address, address + (2 * JUMP_SIZE if far and address == program.vectors[RESET] else JUMP_SIZE))
        if not needed.claim(span):
            raise RefusalError(address, "the core starts here, and there is no room for a jump", AUDIT_INSTEAD)
        pins.space.claim(span)
    main_run = next(span for span in program.image.loaded if program.image.entry in span)
    stubs = {at for at in program.entry_stubs if at not in forced and pins.space.claim(Range(at, at + JUMP_SIZE))}
    for address, function in program.functions.items():
        if function.needs_label:
            start = address - LABEL_SIZE if labelled else address
            wanted = Range(start, address if address in stubs else address + JUMP_SIZE)
            fits = pinning and not far and covered(wanted, [main_run]) and (not wanted.size or pins.space.claim(wanted))
            (pins.functions if fits else pins.looked_up).append(address)
    pins.entry_stubs = sorted(stubs - set(pins.functions))
    return pins


def references(items: Iterable[object]) -> Iterator[Hashable]:
    """Yields the names that the items jump to or take the address of."""
    for item in items:
        if isinstance(item, Jump | Branch):
            yield item.target
        elif isinstance(item, Slots):
            yield from item.targets
        elif isinstance(item, Relative | Data):
            value = item.target if isinstance(item, Relative) else item.value
            yield from [value.name] if isinstance(value, Address) else []


def _calling_violations(items: Sequence[Item]) -> list[Item]:
    """Turns each jump to a violation into a call, so that ra tells the record which check failed."""
    changed: list[Item] = []
    for item in items:
        if not (isinstance(item, Jump | Branch) and role_of(item.target) is Role.VIOLATION_STUB):
            changed.append(item)
        elif isinstance(item, Jump):
            changed.append(Jump(item.target, RA))
        else:
            skip = Branch(OPPOSITE[item.name], item.first, item.second, passed := object())
            changed += [skip, Jump(item.target, RA), Label(passed)]
    return changed


def _is_routine_or_handler(name: Hashable) -> bool:
    """Handlers reach the routines with no register to spare, so the two kinds always lie together."""
    return isinstance(name, str) or (isinstance(name, tuple) and name[0] == "handler")


def padding_between(
    blocks: Mapping[Hashable, Block], starts: Mapping[Hashable, int], image: Image, spare: Sequence[Range]
) -> list[Range]:
    """Returns the spare flash that the blocks take, with the gaps that their alignment leaves."""
    used = [Range(start, start + blocks[name].size) for name, start in starts.items()]
    edges = [Range(span.end - 1, span.end) for span in image.loaded]
    return common(merged([*common(used, spare), *edges], _WIDEST_ALIGNMENT), spare)


class Linker:
    """Lays out and encodes the functions and the added blocks.

    `routine` gives the items of an added block by its name, or None. Those that nothing refers to are left out.
    """

    def __init__(self, program: RiscVProgram, pins: Pins, routine: Callable[[Hashable], list[Item] | None]) -> None:
        self._program, self._pins, self._routine = program, pins, routine
        fragments = Fragments(program, enabled=not pins.far)
        listings: dict[Hashable, list[Item]] = {
            f.symbol: lower(program, f, fragments) for f in program.moved_functions()
        }
        listings |= {name: assembled(pieces, program) for name, pieces in fragments.labelled.items()}
        listings = {
            name: with_frame_labels(_calling_violations(items), program.frames) for name, items in listings.items()
        }
        wanted = [*pins.forced.values(), *(name for items in listings.values() for name in references(items))]
        while wanted:
            if isinstance(name := wanted.pop(), str) and name not in listings and (items := routine(name)) is not None:
                listings[name] = items
                wanted += references(items)
        self._blocks = {name: self._block(name, items) for name, items in listings.items()}
        self._starts: dict[Hashable, int] = {}
        self._gaps: list[Range] = []
        self._code: dict[Block, bytes] = {}

    def _block(self, name: Hashable, items: list[Item]) -> Block:
        if self._pins.far and _is_routine_or_handler(name):
            items = [_reaching_functions(item) for item in items]
        return Block(items, self._program.core, self._pins.far and not _is_routine_or_handler(name))

    def renew(self, name: str) -> None:
        """Assembles a routine again, after a change that leaves its size alone."""
        if name in self._blocks:
            self._blocks[name] = self._block(name, self._routine(name) or [])

    def place(self, spare: Sequence[Range]) -> None:
        """Gives each block its address."""
        for address in self._pins.pinned:
            block = self._blocks["function", address]
            if address % block.alignment == 0 and self._pins.keep_in_place(address, JUMP_SIZE, block):
                self._starts["function", address] = address
        together = {name for name in self._blocks if self._pins.far and _is_routine_or_handler(name)}
        self._starts = pack(self._blocks, self._starts, self._pins.space, spare, together)
        self._gaps = padding_between(self._blocks, self._starts, self._program.image, spare)

    def layout(self, aliases: Mapping[str, Hashable], label: bytes, reclaimed: Sequence[Range]) -> Layout:
        """Encodes the placed blocks and the pins. `label` is empty if calls are not checked."""
        program, pins = self._program, self._pins
        symbols = symbols_of(program, self._blocks, self._starts, aliases, lambda inner: isinstance(inner, str))
        layout = Layout(TRAP, list(reclaimed), symbols, program.image.entry, code_bit=0, mapping_symbol="$x")
        layout.gaps, layout.unwinder = self._gaps, Unwinder(program.frames, _addend)
        for name, block in self._blocks.items():
            self._code[block] = self._code.get(block) or block.encode(self._starts[name], symbols)
            layout.add_block(name, self._starts[name], block, self._code[block])
        if label:
            layout.add_call_labels(pins.functions, label)
        for address, name in ({at: ("function", at) for at in pins.pinned} | pins.forced).items():
            if symbols[name] != address:
                far = pins.far and address == program.vectors[RESET]
                layout.add_pin(address, Block([Jump(name)], program.core, far).encode(address, symbols))
        return layout


def _addend(instruction: Instruction) -> tuple[int, int] | None:
    """Returns the source register and the constant, if the instruction only adds one. A move adds 0."""
    if instruction.name == "addi":
        return instruction.n, instruction.imm or 0
    return None if (source := moved_register(instruction)) is None else (source, 0)


def _reaching_functions(item: Item) -> Item:
    """Gives a jump from a routine to a function the long form, which reaches anywhere."""
    if isinstance(item, Jump) and isinstance(item.target, tuple) and item.target[0] == "function":
        return Jump(item.target, item.link, item.via, always_far=True)
    return item
