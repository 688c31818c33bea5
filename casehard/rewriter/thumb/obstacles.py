"""Finds what Cortex-M firmware may do that no rewritten image could keep doing."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from casehard.image.imx_boot import ivt_of
from casehard.isa.thumb.arithmetic import ADDITIONS, is_move
from casehard.isa.thumb.registers import SP
from casehard.isa.thumb.system import CODE_REGION, RESET, SUPERVISOR_CALL, VTOR
from casehard.model.errors import AUDIT_INSTEAD, RefusalError
from casehard.model.memory import BANK
from casehard.model.ranges import Range, align_down
from casehard.model.settings import EXTERNAL, Setting
from casehard.rewriter.graphs import single_path_back
from casehard.rewriter.lifting.obstacles import NULL_PAGE, call_through_rom, foreign_call, in_whole_image
from casehard.rewriter.program import POINTER_CALLS, Function, Node, Program, Role, StackChange
from casehard.rewriter.thumb.own_image import reads_of_own_image
from casehard.rewriter.thumb.transfer import constant_address

_LOAD_PC = 0xF000_F8DF  # ldr.w pc, [pc, #0], with its halfwords as they lie in memory
_TRAMPOLINE_WORDS = 4  # a trampoline keeps its target right behind its instructions
_EEFC_KEY, _EEFC_COMMAND = 0x5A00_0000, 0x1F  # the fields of EEFC_FCR
_EEFC_ADDRESSES = (0x400E_0800, 0x400E_0A00, 0x400E_0C00)  # on the SAM3, SAM4, SAM G and SAM E70


def _is_by_the_stack(program: Program, address: int) -> bool:
    return address // BANK == (program.initial_sp - 4) // BANK


def _belongs_to(program: Program, address: int) -> bool:
    """Returns whether the address is in the image or its RAM. With no sections, the stack alone shows where RAM is."""
    is_bare_ram = program.image.format != "elf" and _is_by_the_stack(program, address)
    in_segment = any(address in part.running or address in part.loaded for part in program.image.segments)
    return is_bare_ram or in_segment or any(address in span for span in program.exempt.ram)


def _call_outside(program: Program, site: int, target: int) -> RefusalError:
    if _is_by_the_stack(program, target):
        reason = f"a call goes to {target:#010x} in RAM, where start-up copies no code that casehard can find"
        return RefusalError(site, reason, AUDIT_INSTEAD if program.image.format == "elf" else "harden the ELF file")
    return foreign_call(program.image, site, target)


def _pointer_source(call: Node, predecessors: dict[Node, list[Node]]) -> int | None:
    """Returns the fixed address from which a call's target was loaded, through any number of tables."""
    register = call.register
    for node in islice(single_path_back(call, predecessors), 16):
        if register < 0:
            return None
        instruction = node.instruction
        if instruction and instruction.d == register and (is_move(instruction) or instruction.name in ADDITIONS):
            register = instruction.m if is_move(instruction) else instruction.n
        elif node.writes >> register & 1:
            access = node.access if node.literal is None else None
            if access is None:
                return None
            if (address := constant_address(access, node.before)) is not None:
                return address
            register = access.base
    return None


def _calls_by_pointer(function: Function) -> list[tuple[Node, int | None]]:
    """Returns each indirect call, and the fixed address that its target came from."""
    calls = list(function.with_role(*POINTER_CALLS))
    predecessors = function.predecessors() if calls else {}
    return [(node, _pointer_source(node, predecessors)) for node in calls]


def calls_through(function: Function, table: Range) -> bool:
    """Returns whether the function fetches a handler from the vector table, and calls it."""
    return any(source is not None and (source == VTOR or source in table) for _, source in _calls_by_pointer(function))


def _indirect_calls(program: Program, function: Function) -> Iterator[RefusalError]:
    """Refuses calls through pointers that are known to lead outside the lifted code."""
    image = program.image
    for node, source in _calls_by_pointer(function):
        target = node.known_callee
        if any(address is not None and program.exempt.is_external(address) for address in (target, source)):
            continue
        if target is not None and target >= NULL_PAGE and not image.read(target, 2):
            yield _call_outside(program, node.address, target)
        elif target is not None and target >= NULL_PAGE and target not in program.functions and not program.loose_ends:
            reason = f"a call goes to {target:#010x}, where no function could be lifted"
            yield RefusalError(node.address, reason, "report this image as one that casehard mishandles")
        if source is not None and NULL_PAGE <= source < CODE_REGION.end and not _belongs_to(program, source):
            yield call_through_rom(node.address, source)


def _unhandled_system_calls(program: Program, function: Function) -> Iterator[RefusalError]:
    """Refuses an `svc` that another image must handle, as Nordic's SoftDevice does.

    The boot routine would take the vectors from that image.
    """
    handler = program.handlers.get(program.vectors.get(SUPERVISOR_CALL, -1))
    spins = handler is None or all(node.role is Role.JUMP for node in handler.nodes)
    calls = (node for node in function.nodes if node.instruction and node.instruction.name == "svc")
    is_loaded_alone = program.vector_table.start % BANK == 0
    needs_other_image = spins and not is_loaded_alone and not program.exempt.external_vectors
    if needs_other_image and function.certain and (call := next(calls, None)):
        start = program.vector_table.start
        reason = "the image has no handler for this system call, so another image must take its exceptions"
        below = Range(align_down(start, BANK), start)
        setting = Setting("trusted.external-vectors", True) if program.exempt.external else Setting(EXTERNAL, [below])
        yield RefusalError(call.address, reason, "name that image as external, and leave it the vectors", setting)


def _new_stack_before(end: Node, predecessors: dict[Node, list[Node]]) -> tuple[Node | None, bool]:
    """Returns where the straight run that ends here replaces sp, and whether it then pops registers."""
    node, has_popped = end, False
    while True:
        access = node.access
        if access and access.base == SP and access.writeback > 0:
            has_popped = True
        elif node.stack_change:
            return None if node.stack_change is StackChange.RESTORE else node, has_popped
        if len(predecessors[node]) != 1 or (node := predecessors[node][0]).role is not Role.PLAIN:
            return None, has_popped


def _leaves_its_stack(program: Program, function: Function) -> Iterator[RefusalError]:
    """Names the cause of a jump that the lift could not follow."""
    ends = (node for node in function.with_role(Role.STOP, Role.RESUME) if node.address in program.loose_ends)
    for end in ends if not function.is_handler else ():
        switch, has_popped = _new_stack_before(end, function.predecessors())
        load = switch.access if switch else None
        table = constant_address(load, switch.before) if switch and load else None
        if switch and switch.instruction and switch.instruction.name == "msr":
            # In C, `__set_MSP` comes before the epilogue of a tail call, which then pops from the new stack.
            reason = "the firmware starts another image: it sets the main stack pointer, and jumps through a pointer"
            yield RefusalError(end.address, reason, "leave this function out", program.leaving_out(function.address))
        elif switch and has_popped:
            reason = "the kernel switches tasks in thread code: it loads another sp, and pops that task's registers"
            yield RefusalError(end.address, reason, "no option avoids this: only switches in a handler are supported")
        elif table and table < CODE_REGION.end and not _belongs_to(program, table):
            reason = f"the firmware starts another image: it takes sp from the vector table at {table:#010x}"
            yield RefusalError(end.address, reason, "leave this function out", program.leaving_out(function.address))


def _loads_in_a_loop(function: Function) -> bool:
    loads = any(node.access and not node.access.store for node in function.nodes)
    return loads and any(target.address <= node.address for node in function.nodes for target in node.targets)


def _copies_itself(program: Program) -> Iterator[RefusalError]:
    """Refuses start-up code that names the end of its code twice more: in a mirror of flash, and in RAM."""
    reason = "the firmware copies itself to RAM through a mirror of flash, and would leave the added code behind"
    remedy = "harden the maker's file that is loaded straight into RAM, such as a DFU file, if there is one"
    start, reset = program.vector_table.start, program.functions[program.vectors[RESET]]
    size = next(span for span in program.image.loaded if start in span).end - start
    for function in (reset, *(program.functions[node.callee] for node in reset.nodes if node.callee is not None)):
        held = function.constants()
        for length in (end - start for end in held if size // 2 <= end - start <= size):
            bases = {end - length for end in held if not program.image.read(end - length, 1) and end >= length}
            if any(base % BANK == 0 and base in held - {0} for base in bases) and _loads_in_a_loop(function):
                yield RefusalError(function.address, reason, remedy)


def _is_trampoline(word: int) -> bool:
    """Returns whether the word is `ldr rN, [pc, #few]` with `blx rN` or `bx rN`, or `ldr.w pc, [pc, #few]`."""
    first, second = word & 0xFFFF, word >> 16
    if first & 0xF800 == 0x4800 and first & 0xFF < _TRAMPOLINE_WORDS:
        return second & ~0x80 == 0x4700 | (first >> 8 & 7) << 3
    return word & ~(4 * _TRAMPOLINE_WORDS - 4 << 16) == _LOAD_PC


def _writes_trampolines(function: Function) -> Iterator[RefusalError]:
    """Refuses a function that stores the instructions of a trampoline. They are in no image, and have no label.

    The Pico SDK chains the handlers of a shared interrupt this way, and C++ libraries bind an object to one.
    """
    previous = 0
    for node in function.nodes:
        access = node.access
        for register in access.registers if access and access.store and not access.floating else ():
            value = node.before.constant(register) or 0
            is_halfword = access is not None and access.width == 2
            word, previous = previous | (value & 0xFFFF) << 16 if is_halfword else value, value & 0xFFFF
            if _is_trampoline(word):
                reason = "the firmware writes instructions to RAM, and hardening lets no code run there"
                yield RefusalError(node.address, reason, "audit it with `casehard check --policy audit`")
                return


def _forms_eefc_command(node: Node) -> bool:
    instruction = node.instruction
    if instruction is None:
        return False
    result = node.after.constant(instruction.d) if instruction.d >= 0 else None
    return any(number is not None and number & ~_EEFC_COMMAND == _EEFC_KEY for number in (instruction.imm, result))


def _needs_to_run_from_ram(program: Program, function: Function) -> Iterator[RefusalError]:
    """Refuses code that must run from RAM because it makes flash unreadable. Its hardened copy would run from flash.

    Most flash controllers only make a fetch wait. A SAM's EEFC shows other bytes in place of the code, as when the
    unique identifier is read: "during the sequence, the software cannot run out of Flash" (SAM4CP data sheet,
    22.4.3.9).
    """
    is_in_ram = program.image.initial_address(function.address) != function.address
    if not is_in_ram or not any(base + offset in program.used_by_code for base in _EEFC_ADDRESSES for offset in (0, 4)):
        return
    if command := next(filter(_forms_eefc_command, function.nodes), None):
        reason = "a function in RAM makes the flash unreadable; its hardened copy would run from that flash"
        yield RefusalError(command.address, reason, AUDIT_INSTEAD)


def _whole_image(program: Program) -> Iterator[RefusalError]:
    image = program.image
    yield from _copies_itself(program)
    if (ivt := ivt_of(image)) and ivt.is_signed:
        reason = "the image is signed for an i.MX RT's boot ROM, which would reject the changed bytes"
        yield RefusalError(ivt.address, reason, "harden the image from before it was signed, and sign that")
    yield from in_whole_image(program)
    index, table = image.section(".ARM.exidx") or image.section(".ARM"), image.section(".ARM.extab")
    if index and table and table.size and {index.address, index.span.end} <= program.mentioned:
        yield RefusalError(index.address, "the image can unwind its stack, as C++ exceptions do", AUDIT_INSTEAD)


def find_obstacles(program: Program) -> Iterator[RefusalError]:
    yield from _whole_image(program)
    own_reads = reads_of_own_image(program)
    has_named_system_calls = False  # a radio stack has hundreds, all with one remedy
    for function in program.all_functions():
        system_calls = list(_unhandled_system_calls(program, function))
        if function.referenced and has_named_system_calls:
            system_calls = []
        has_named_system_calls |= function.referenced and bool(system_calls)
        refusals = [
            *_indirect_calls(program, function),
            *_leaves_its_stack(program, function),
            *own_reads.get(function, ()),
            *system_calls,
            *_writes_trampolines(function),
            *_needs_to_run_from_ram(program, function),
        ]
        if refusals and not program.disable_if_unused(function, refusals[0]):
            yield from refusals
