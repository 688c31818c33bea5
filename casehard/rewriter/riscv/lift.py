"""Lifts a RISC-V image to a program, from its entry."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar

from casehard.image.image import Image
from casehard.isa.instruction import Flow, Instruction, bits
from casehard.isa.riscv.core import Core, declared_extensions
from casehard.isa.riscv.registers import ARGUMENTS, CALLEE_SAVED, GP, NAMES, RA, SP, TEMPORARIES, TP, ZERO
from casehard.model.errors import AUDIT_INSTEAD, LEAVE_IT_OUT, RefusalError
from casehard.model.evidence import Evidence
from casehard.model.exempt import ExemptCode
from casehard.model.ranges import ADDRESS_SPACE, Range, without
from casehard.rewriter.frames import Frames
from casehard.rewriter.lifting.build import build_functions, build_handlers, find_reclaimable, handler_body
from casehard.rewriter.lifting.copied_code import with_copied_code
from casehard.rewriter.lifting.dialect import Dialect
from casehard.rewriter.lifting.discover import Discovery
from casehard.rewriter.lifting.explore import Explorer
from casehard.rewriter.lifting.obstacles import (
    NULL_PAGE,
    foreign_call,
    from_problems,
    in_whole_image,
    one_for_each_address,
)
from casehard.rewriter.liveness import compute_liveness
from casehard.rewriter.program import POINTER_CALLS, RESET, Convention, Function, Program, Role, StackChange
from casehard.rewriter.riscv.dialect import RiscV
from casehard.rewriter.riscv.discover import RiscVDiscovery
from casehard.rewriter.riscv.fetch import CONSTANT
from casehard.rewriter.riscv.own_code import reads_of_own_code
from casehard.rewriter.riscv.pointers import addresses_maybe_built, find_pairs
from casehard.rewriter.riscv.switches import make_switches
from casehard.rewriter.riscv.transfer import new_sp
from casehard.rewriter.riscv.traps import Traps, ends_a_trap
from casehard.rewriter.values import Kind, number_of

_EF_RISCV_RVE = 8


@dataclass(kw_only=True)
class RiscVProgram(Program):
    jump_listing: ClassVar[str] = "j {}"
    code_bit: ClassVar[int] = 0
    convention: ClassVar[Convention] = Convention(
        ARGUMENTS, CALLEE_SAVED, link=1 << RA, always_live=1 << ZERO | 1 << SP | 1 << GP | 1 << TP
    )

    core: Core  # what added code may use
    frames: Frames
    gp: int | None  # its one value, if the firmware never gives it another
    trap_vectors: dict[int, int] = field(default_factory=dict)  # see Traps.handlers


def _require_supported(image: Image) -> None:
    if image.flags & _EF_RISCV_RVE or "e" in (declared_extensions(image.isa) or ()):
        raise RefusalError(image.entry, "the image is for RV32E, which has too few registers", AUDIT_INSTEAD)
    if not image.read(image.entry, 4):
        raise RefusalError(image.entry, "the entry is not where the image is loaded", AUDIT_INSTEAD)


def _sets_other_gp(explorer: Explorer, gp: int) -> bool:
    written = (step.instruction for body in explorer.bodies.values() for step in body.steps.values())
    return any(found and found.writes >> GP & 1 and (found.name, found.imm) != (CONSTANT, gp) for found in written)


def _explore(image: Image, dialect: RiscV, exempt: ExemptCode, evidence: Evidence) -> tuple[Explorer, Discovery, Traps]:
    explorer = Explorer(image, dialect, exempt, evidence)
    explorer.add(image.entry)
    traps = Traps(explorer)
    while traps.find(set()):
        pass
    discovery = RiscVDiscovery(explorer, Range(image.entry, image.entry))
    discovery.run()
    while traps.find(discovery.mentioned):
        discovery.roots.update(traps.handlers.values())
        discovery.run()
    discovery.unaligned.update(*(addresses_maybe_built(body.steps) for body in explorer.bodies.values()))
    return explorer, discovery, traps


def _first_sp(frames: Frames, functions: dict[int, Function], entry: int) -> int:
    """Returns the value that start-up code gives sp, in the first function or one that it leads to; or else 0."""
    seen, pending = set[int](), [entry]
    while pending:
        seen.add(address := pending.pop(0))
        for node in functions[address].nodes:
            if node.stack_change is StackChange.SWITCH and (top := number_of(new_sp(frames, node), Kind.CONSTANT)):
                return top
            if node.callee is not None and node.callee not in seen:
                pending.append(node.callee)
    return 0


def _in_function(program: RiscVProgram, function: Function) -> Iterator[RefusalError]:
    """Refuses an `mret` that cannot be followed, and calls through constants that leave the image."""
    for node in function.nodes:
        is_mret = node.instruction is not None and node.instruction.name == "mret"
        may_resume = node.role is Role.RESUME and (node.before.switched or not function.is_handler)
        if is_mret and not may_resume and function.is_handler != (node.role is Role.RETURN):
            in_handler = "a trap handler resumes somewhere else"
            reason = in_handler if function.is_handler else "an mret goes to an unknown address"
            yield RefusalError(node.address, reason, AUDIT_INSTEAD)
        if node.role in POINTER_CALLS and node.instruction:
            held = node.before.registers[node.register]
            offset = 0 if node.register == ZERO else node.instruction.imm or 0
            target = (number_of(held, Kind.CONSTANT) or 0) + offset
            is_known = program.image.read(target, 2) or program.exempt.is_external(target)
            if held and held.kind is Kind.CONSTANT and target >= NULL_PAGE and not is_known:
                yield foreign_call(program.image, node.address, target)


def _reads_own_code(program: RiscVProgram, core: Core, dialect: Dialect) -> Iterator[RefusalError]:
    calls = (node for function in program.all_functions() for node in function.with_role(Role.CALL))
    dead_ends = {node.address for node in calls if node.next is None}

    def decode_at(address: int) -> Instruction | None:
        """Decodes a call that never returns as a jump: what lies behind it is another path, with other values."""
        found = dialect.decode_at(program.image, address)
        return replace(found, flow=Flow.JUMP) if found and address in dead_ends else found

    for site in reads_of_own_code(program.image, core, decode_at):
        reason = "the firmware reads its own code, as one does that moves itself, copies itself or checksums itself"
        refusal = RefusalError(site, reason, AUDIT_INSTEAD)
        owners = [function for function in program.all_functions() if any(site in span for span in function.code)]
        if not owners or sum(program.disable_if_unused(function, refusal) for function in owners) < len(owners):
            yield refusal


def _obstacles(program: RiscVProgram, traps: Traps, strays: set[int]) -> Iterator[RefusalError]:
    if any(max(segment.running.end, segment.loaded.end) > ADDRESS_SPACE for segment in program.image.segments):
        reason = "the image reaches past 4 GB, and the manifest and the added routines hold 32-bit addresses"
        yield RefusalError(program.image.entry, reason, AUDIT_INSTEAD)
    yield from in_whole_image(program)
    yield from traps.refusals
    if strays and not traps.is_written:
        reason = "there is a trap handler, but the firmware never sets mtvec, so its use cannot be told"
        yield RefusalError(min(strays), reason, AUDIT_INSTEAD)
    if (table := program.image.section(".gcc_except_table")) and table.size:
        yield RefusalError(table.address, "the image can unwind its stack, as C++ exceptions do", AUDIT_INSTEAD)
    for function in program.all_functions():
        refusals = list(_in_function(program, function))
        if refusals and not program.disable_if_unused(function, refusals[0]):
            yield from refusals


def _takes_temporaries(program: RiscVProgram) -> Iterator[RefusalError]:
    """Refuses a target of a pointer that expects a value in a temporary.

    Labels that a computed jump reaches from a balanced frame count as functions, but follow no convention.
    """
    if any(next(function.with_role(Role.INDIRECT_TAIL_CALL), None) for function in program.all_functions()):
        for function in program.functions.values():
            live = function.nodes[0].live_in & TEMPORARIES
            is_label = function.address_taken and function.referenced and function.certain
            if live and is_label and function.address in program.mentioned and _computes_with(function, live):
                reason = f"a pointer leads to code that expects a value in {NAMES[bits(live)[0]]}"
                yield RefusalError(function.address, reason, LEAVE_IT_OUT)


def _computes_with(function: Function, live: int) -> bool:
    computing = (node for node in function.nodes if node.instruction and node.instruction.name != "ecall")
    return any(node.before.holds_entry_value(number) for node in computing for number in bits(node.reads & live))


def _fragments(explorer: Explorer, program: Program) -> dict[int, int]:
    """Returns the start and size of the millicode and outlined code that was copied into its callers."""
    starts, entries = set[int](), sorted(program.functions)
    for body in explorer.bodies.values():
        for key, step in body.steps.items():
            jump = step.instruction if step.role is Role.JUMP and not key.context else None
            if jump and jump.name == "jal":
                target = step.targets[0].address
                is_elsewhere = bisect_right(entries, key.address) != bisect_right(entries, target)
                if jump.flow is Flow.CALL or is_elsewhere:
                    starts.add(target)
    starts -= {*program.functions, *program.handlers}
    return {start: _line_length(explorer, start) for start in starts}


def _line_length(explorer: Explorer, start: int) -> int:
    end, known = start, explorer.known
    while (found := known.dialect.decode_at(known.image, end)) and end in explorer.code:
        end += found.size
        if found.flow in (Flow.JUMP, Flow.INDIRECT_JUMP):
            break
    return end - start


def _has_short_instructions(functions: Iterable[Function]) -> bool:
    """Returns whether certain code has compressed instructions. A file's flags may claim more."""
    found = (node.instruction for function in functions if function.certain for node in function.nodes)
    return any(instruction and instruction.size % 4 and any(instruction.code) for instruction in found)


def lift(stored: Image, arch: str, exempt: ExemptCode, evidence: Evidence) -> RiscVProgram:
    _require_supported(stored)
    image = with_copied_code(stored)
    core = Core.from_isa_string(int(arch[2:]), image.isa)
    boundaries, candidates = find_pairs(image, core)
    gp = min(candidates) if len(candidates) == 1 else None
    explorer, discovery, traps = _explore(image, RiscV(core, boundaries, gp), exempt, evidence)
    if gp is not None and _sets_other_gp(explorer, gp):
        gp = None
        explorer, discovery, traps = _explore(image, RiscV(core, boundaries, gp), exempt, evidence)

    handler_bodies = {address: handler_body(explorer, address, ends_a_trap) for address in set(traps.handlers.values())}
    called = {image.entry}.union(*(body.callees() for body in handler_bodies.values()))
    trap_code = {entry for entry in explorer.bodies if traps.leads_to_handler(entry)} | handler_bodies.keys()
    functions = build_functions(explorer, discovery, called, set(), left_out=trap_code | {image.entry})
    program = RiscVProgram(
        image,
        Range(image.entry, image.entry),
        _first_sp(explorer.known.dialect.frames, functions, image.entry),
        {RESET: image.entry},
        functions,
        build_handlers(explorer.known, handler_bodies),
        discovery.mentioned,
        discovery.used_by_code,
        calls_vectors=False,
        exempt=exempt,
        evidence=evidence,
        core=Core.least(core.xlen, _has_short_instructions(functions.values())),
        frames=explorer.known.dialect.frames,
        gp=gp,
        trap_vectors=traps.handlers,
    )
    bodies = [*(explorer.bodies[entry] for entry in functions), *handler_bodies.values()]
    unlifted = from_problems(program, bodies, discovery.unexplained(), "RV32 or RV64")
    program.fragments = _fragments(explorer, program)
    find_reclaimable(program, explorer, discovery)
    # A core may start in code that comes before the entry, and that only jumps there.
    starters = [f for f in functions.values() if not f.referenced and any(n.callee == image.entry for n in f.nodes)]
    program.reclaimable = without(program.reclaimable, (span for function in starters for span in function.code))
    strays = {entry for entry in trap_code if entry not in handler_bodies and discovery.follows_code(entry)}
    refusals = [*_reads_own_code(program, core, explorer.known.dialect), *_obstacles(program, traps, strays), *unlifted]
    compute_liveness(program)
    program.obstacles = one_for_each_address([*refusals, *_takes_temporaries(program)])
    if make_switches(program.all_functions()):
        compute_liveness(program)
    program.image = stored
    return program
