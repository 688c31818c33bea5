"""Works out the target's flash, RAM and stack from the options and, where those are silent, the image."""

from __future__ import annotations

from dataclasses import dataclass, replace

from casehard.model.errors import ONLY_CHECK_CALLS, InputError, RefusalError
from casehard.model.memory import BANK
from casehard.model.options import CFI, SMALLEST_STACK, Options
from casehard.model.part import Part
from casehard.model.ranges import Range, align_down, align_up, covered, merged, without
from casehard.model.settings import ONLY_CFI, STACK, Setting
from casehard.planning.flash_use import PAGE
from casehard.planning.heap import Heap, find_heap
from casehard.planning.ram_use import Use, cleared_up_to, swept_ram, written_at_boot
from casehard.planning.spare_flash import SpareFlash, find_spare_flash
from casehard.planning.stack_bounds import Extent, StackBounds, find_stack, first_sp
from casehard.planning.variables import guess_variables, is_heap, is_reserve, linked_variables, ram_sections
from casehard.rewriter.program import Program
from casehard.rewriter.stack_depth import StackNeed

_USUAL_STACK = 2048
NAME_THE_PART = "name the part with --part, or give its RAM with --ram"


@dataclass(frozen=True)
class Target:
    """The part, as far as the options narrow it and the image shows it, and how the firmware uses its memory."""

    part: Part | None  # the facts about it, if it is named
    flash: tuple[Range, ...]
    spare: SpareFlash
    ram: tuple[Range, ...]
    statics: tuple[Range, ...]  # RAM that variables occupy
    bounds: StackBounds
    inferences: tuple[str, ...]
    busy: tuple[Use, ...] = ()  # other RAM that the firmware is known to write
    heap: Heap | None = None

    @property
    def spare_flash(self) -> tuple[Range, ...]:
        return self.spare.spans

    @property
    def stack(self) -> Range:
        return self.bounds.span

    @property
    def bank(self) -> Range:
        """The RAM that holds the stack."""
        return next(span for span in self.ram if self.bounds.top - 4 in span)

    @property
    def assumptions(self) -> list[str]:
        size, reason = self.bounds.extent
        of_stack = [f"the stack needs at most {size} bytes, {reason} (--stack)"] if reason else []
        return [*self.spare.assumptions, *self.inferences, *of_stack]

    def with_stack(self, extent: Extent) -> Target:
        return replace(self, bounds=replace(self.bounds, extent=extent))

    def require_exact_stack(self) -> None:
        """Refuses a stack of unknown size, for plans in which it must hold no variable, such as another stack."""
        if not self.bounds.is_exact:
            size = max(min(max(2 * self.bounds.likely, _USUAL_STACK), align_down(self.stack.size, 4)), SMALLEST_STACK)
            reason = "the stack lies among the variables, and the image does not show its size"
            raise RefusalError(self.stack.end, reason, "give it with --stack", Setting(STACK, size, is_guess=True))


def _ends_unknown(program: Program, top: int, statics: list[Range]) -> bool:
    """Returns whether the image hides where RAM ends.

    A stack that is linked right behind the variables leaves the rest of RAM, however large, to the heap.
    """
    sections = ram_sections(program.image)
    stacks = [section for section in sections if is_reserve(section) and section.span.end == top]
    packed = any(0 <= stack.address - span.end < SMALLEST_STACK for stack in stacks for span in statics)
    return packed and top % PAGE != 0 and not any(map(is_heap, sections))


def _declared_ram(options: Options, used: list[Range]) -> list[Range]:
    """Returns the RAM that the options give, which must hold all that the image uses."""
    ram = merged([*options.ram, *options.spare_ram])
    for span in used:
        if not covered(span, ram):
            raise InputError(f"the image uses RAM at {span}, which --ram leaves out")
    return ram


def _shown_ram(program: Program, used: list[Range], written: set[int]) -> list[Range]:
    """Returns the whole pages of RAM that the image's sections, its first sp and its stores show to exist."""
    used = merged([*used, *(section.span for section in ram_sections(program.image))], BANK)
    nearby = (address for address in written if any(span.start - BANK < address < span.end + BANK for span in used))
    used = merged([*used, *(Range(address, address + 4) for address in nearby)], BANK)
    pages = (Range(align_down(span.start, PAGE), align_up(span.end, PAGE)) for span in used)
    return without(pages, program.image.loaded)


def _loaded_into_ram(program: Program, options: Options, statics: list[Range]) -> Range | None:
    """Returns a range that the image loads straight into RAM, if it has one."""
    for span in program.image.loaded:
        near_stack = span.start - BANK < program.initial_sp < span.end + BANK
        is_flash = covered(span, merged(options.flash))
        if (near_stack and not is_flash) or any(span.overlaps(other) for other in (*options.ram, *statics)):
            return span
    return None


def _require_only_cfi(program: Program, options: Options, in_ram: Range | None) -> None:
    """Refuses an image in RAM, or with no known stack, unless it is for RISC-V and only calls are to be checked.

    The other passes need code that cannot be written, and one stack at a known address.
    """
    if set(options.passes) <= {CFI} and not program.code_bit:
        return
    address = in_ram.start if in_ram else program.image.entry
    reason = "the image loads bytes straight into RAM" if in_ram else "the start-up code sets sp to no constant"
    if not program.code_bit:
        raise RefusalError(address, reason, ONLY_CHECK_CALLS, ONLY_CFI)
    raise RefusalError(address, reason, "harden the file that is written to flash, if the maker ships one")


def _busy(program: Program, top: int, swept: list[Use], heap: Heap | None, written: set[int]) -> list[Use]:
    """Returns the RAM that the firmware writes beside its variables, with the likeliest cause of a conflict first."""
    uses = [*swept]
    if heap and heap.exhausted_at:
        cause = f"the call at {heap.exhausted_at:#010x} allocates until the heap, {heap.span}, is full"
        uses.append(Use(heap.span, cause))
    if cleared := cleared_up_to(program, top):
        uses.append(Use(cleared, f"start-up clears {cleared}"))
    uses += written_at_boot(program)
    return uses + [Use(Range(at, at + 4), f"the firmware writes {at:#010x}") for at in sorted(written)]


def infer_target(program: Program, options: Options, stack_needed: StackNeed, written: set[int]) -> Target:
    """Returns the target. `written` holds the fixed addresses that the firmware stores to."""
    image, top, inferences = program.image, first_sp(program), list[str]()
    flash, statics, swept = merged(options.flash), linked_variables(image), swept_ram(program, top)
    if image.format != "elf":
        statics = guess_variables(
            program, options, top, written, [*(use.span for use in swept), *program.evidence.ram_written]
        )
        inferences += [
            f"the variables lie in {span}, which holds the addresses that the image names" for span in statics
        ]
    in_ram = _loaded_into_ram(program, options, statics)
    if in_ram or not top:
        _require_only_cfi(program, options, in_ram)
    for span in image.loaded if flash else ():
        if not covered(span, flash):
            raise InputError(f"the image loads {span}, which --flash leaves out")
    no_stack = StackBounds(top=top, extent=Extent(0, None), needed=stack_needed)
    if in_ram and not options.spare_flash:
        reason = "the image runs from RAM, and may use whatever lies behind it"
        raise RefusalError(in_ram.end, reason, "name memory for the added code with --spare-flash")

    def with_ram(ram: list[Range], bank_size: int) -> Target:
        spare = find_spare_flash(program, options, bank_size)
        return Target(options.facts, tuple(flash), spare, tuple(ram), tuple(statics), no_stack, tuple(inferences))

    if in_ram or not top:
        if options.passes:
            inferences.append("nothing writes the code, although it may lie in RAM")
        return with_ram([], PAGE)

    used = [*statics, Range(top - 4, top)]
    if options.ram:
        ram = _declared_ram(options, used)
    elif options.passes and _ends_unknown(program, top, statics):
        reason = "the stack follows the variables, so the image does not show where RAM ends"
        raise RefusalError(top, reason, NAME_THE_PART)
    else:
        shown = _shown_ram(program, used, written)
        inferences.append(f"RAM is {', '.join(map(str, shown))}, from the image's sections and its first sp (--ram)")
        ram = merged([*shown, *options.spare_ram])
    for span in (span for span in options.exempt.external if any(map(span.overlaps, ram))):
        raise InputError(f"trusted.external: {span} overlaps RAM")
    bank = next(span for span in ram if top - 4 in span)
    target = with_ram(ram, bank.size)
    if not options.passes:
        return target
    heap = find_heap(program, bank, statics, top)
    busy = [use for use in _busy(program, top, swept, heap, written) if any(map(use.span.overlaps, ram))]
    bounds = find_stack(program, options, top, bank, statics, stack_needed, written)
    return replace(target, bounds=bounds, busy=tuple(busy), heap=heap)
