"""The steps of instruction masking: patches the transfers of an RV32 program, masks it, and links the result."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from casehard.image.image import Image
from casehard.isa.instruction import EncodingError, Instruction
from casehard.isa.riscv import ecr
from casehard.isa.riscv.core import Core
from casehard.isa.riscv.decode import decode, form_of
from casehard.isa.riscv.encode import render, try_encode
from casehard.isa.riscv.items import Align, Branch, Jump
from casehard.isa.riscv.machine import TRAP
from casehard.isa.riscv.registers import T1
from casehard.model.errors import RefusalError
from casehard.model.manifest import Masking
from casehard.model.options import SPLIT_20, WHOLE_CHUNKS, Options
from casehard.model.ranges import Range, covered, merged, without
from casehard.passes.masking import runtime
from casehard.passes.masking.chunks import Scheme, in_chunks
from casehard.passes.masking.items import MaskWord, Source
from casehard.passes.masking.masks import Unmasked, mask_blocks
from casehard.passes.masking.returns import ReturnMasks
from casehard.passes.masking.transfers import Transfers, table_jump, with_rows
from casehard.passes.masking.traps import Traps
from casehard.passes.steps import Linked, Steps
from casehard.planning.plan import Plan
from casehard.rewriter.graphs import reachable
from casehard.rewriter.output import Layout, Placed, build_image
from casehard.rewriter.packing import Space, pack
from casehard.rewriter.program import Function
from casehard.rewriter.riscv.fetch import CONSTANT, SEMIHOST
from casehard.rewriter.riscv.lift import RiscVProgram
from casehard.rewriter.riscv.link import padding_between, references
from casehard.rewriter.riscv.lower import Fragments, lower
from casehard.sealing.blocks import Sealer
from casehard.sealing.images import seal_image
from casehard.sealing.keys import Key

_MOST_NAMED = 5


def _expand(function: Function, original: Core) -> None:
    """Replaces each compressed instruction with its 32-bit form, as a mask covers a whole word."""
    for node in function.nodes:
        found = node.instruction
        if found is None or found.name in (CONSTANT, SEMIHOST, "jal"):
            continue
        wide = decode(found.code, ecr.CORE) if found.size == 4 else try_encode(render(found, original), ecr.CORE)
        if wide is None:
            form = form_of(found.code, original)
            reason = f"the masked core has no {found.name}, of the extension {form.extension if form else 'at hand'}"
            raise RefusalError(node.address, reason, "choose the other passes")
        node.instruction = wide


def _alias(symbol: tuple[str, int]) -> str:
    """Returns the name by which a listing refers to a function."""
    return f"{symbol[0]}_{symbol[1]:x}"


def _listings(program: RiscVProgram, traps: Traps, entries: set[int]) -> dict[Hashable, list[Source]]:
    """Returns the listings of the functions and routines that an edge can lead to."""
    fragments, functions = Fragments(program, enabled=False), program.all_functions()
    listings: dict[Hashable, list[Source]] = {
        function.symbol: with_rows(
            [item for item in lower(program, function, fragments, table_jump) if not isinstance(item, Align)]
        )
        for function in functions
    }
    owners = {n.return_label: f.symbol for f in functions for n in f.nodes if n.return_label}
    added = runtime.routines(program, traps, entries, list(owners))
    # Only t0 and t1 are free in the trap entry.
    added[runtime.TRAP_ENTRY] = [replace(i, via=T1) if isinstance(i, Branch) else i for i in added[runtime.TRAP_ENTRY]]
    listings |= dict[Hashable, list[Source]](added.items())
    aliases = dict[Hashable, Hashable]([*owners.items(), *((_alias(f.symbol), f.symbol) for f in functions)])
    leads_to = {name: [aliases.get(other, other) for other in references(items)] for name, items in listings.items()}
    reached = reachable(list[Hashable]([runtime.START]), lambda name: leads_to.get(name, ()))
    return {name: items for name, items in listings.items() if name in reached}


def _block(name: Hashable, items: list[Source], has_header: bool, scheme: Scheme) -> Unmasked:
    if not any(isinstance(item, Instruction | Jump) for item in items):
        return Unmasked(items, scheme)
    header = [MaskWord(name)] if has_header else []
    return Unmasked([*header, *in_chunks(items, name, scheme)], scheme)


def _layout(
    program: RiscVProgram, blocks: Mapping[Hashable, Unmasked], spare: Sequence[Range], key: Key, scheme: Scheme
) -> Layout:
    entry, space = program.image.entry, Space(program.reclaimable)
    if entry % 4 or not space.claim(Range(entry, entry + blocks[runtime.START].block.size)):
        reason = "the core starts here, and there is no aligned room to load a mask and jump"
        raise RefusalError(entry, reason, "choose the other passes")
    sized = {name: unmasked.block for name, unmasked in blocks.items()}
    starts = pack(sized, {runtime.START: entry}, space, spare)
    symbols: dict[Hashable, int] = {}
    for name, block in sized.items():
        named = (inner for inner in block.labels if isinstance(inner, str) or inner == name)
        symbols |= {inner: starts[name] + block.labels[inner] for inner in named}
    symbols |= {_alias(name): symbols[name] for name in sized if isinstance(name, tuple)}
    gaps = padding_between(sized, starts, program.image, spare)
    layout = Layout(TRAP, list(program.reclaimable), symbols, entry, gaps=gaps, code_bit=0, mapping_symbol="$x")
    layout.writes = mask_blocks({starts[name]: blocks[name] for name in blocks}, symbols, entry, key, scheme)
    for name, block in sized.items():
        data = [Range(*offsets).shifted(starts[name]) for offsets in block.data_spans()]
        layout.placed[name] = Placed(Range(symbols[name], starts[name] + block.size), data)
    return layout


def _left_plain(program: RiscVProgram) -> list[str]:
    """Returns a note on the old code that stays readable, if there is any."""
    left = without(merged(span for function in program.all_functions() for span in function.code), program.reclaimable)
    places = ", ".join(map(str, left[:_MOST_NAMED])) + (", and more" if len(left) > _MOST_NAMED else "")
    note = f"{sum(span.size for span in left)} bytes may be code or data, so their plain copy stays: {places}"
    return [f"{note}; function symbols would settle that, and --seal hides them"] if left else []


class MaskingSteps(Steps):
    program: RiscVProgram

    def __init__(self, program: RiscVProgram, plan: Plan, options: Options, key: Key) -> None:
        super().__init__(program, plan, options)
        memory, self._key = plan.memory, key
        self._traps = Traps(program.frames, memory.records.start if memory.records else 0, memory.shadow_distance)

    def patch(self) -> None:
        program, memory, setjmp = self.program, self.plan.memory, self.plan.setjmp
        original, program.core = Core.from_isa_string(32, program.image.isa), ecr.CORE
        returns = ReturnMasks(program, memory.shadow_distance)
        transfers = Transfers(program.frames, memory.stack, setjmp, not setjmp.isdisjoint(program.mentioned))
        for function in program.all_functions():
            try:
                _expand(function, original)
                self._traps.settle(function)
                self.counts["indirect_calls"] += transfers.redirect(function)
                self.counts["saved_return_masks"] += not function.is_handler and returns.keep(function)
            except RefusalError as refusal:
                if not program.disable_if_unused(function, refusal):
                    raise
                function.preamble.clear()

    def link(self) -> Linked:
        program, options, variant = self.program, self.options, self.options.masking or SPLIT_20
        entries = {address for address, function in program.functions.items() if function.address_taken}
        headed = {runtime.TRAP_ENTRY, *(("function", address) for address in entries | self._traps.started)}
        listings = _listings(program, self._traps, entries)
        for far in (False, True):
            scheme = Scheme(splits=variant != WHOLE_CHUNKS, bits=20 if variant == SPLIT_20 else 32, far=far)
            blocks = {name: _block(name, items, name in headed, scheme) for name, items in listings.items()}
            try:
                layout = _layout(program, blocks, self.plan.target.spare_flash, self._key, scheme)
                break
            except EncodingError:  # a `jal` falls short; the long form reaches all of RV32's addresses
                if far:
                    raise
        self.counts["chunks"] = sum(1 for unmasked in blocks.values() for _ in unmasked.chunks())
        if not options.seal:
            program.notes += _left_plain(program)
        masking = Masking(variant, options.seal, self._key.identifier)
        return Linked(build_image(program, layout), layout, masking=masking)

    def finish(self, image: Image, layout: Layout) -> Image:
        """Seals the image, if that is asked for and its doubled form fits the part."""
        if not self.options.seal:
            return image
        sealed, target = seal_image(image, layout.code, Sealer(self._key)), self.plan.target
        for span in sealed.loaded:
            if (target.flash and not covered(span, target.flash)) or any(map(span.overlaps, target.ram)):
                reason = f"sealing doubles the image, and flash does not hold {span}"
                raise RefusalError(span.start, reason, "give a larger --flash, or leave out --seal")
        return sealed
