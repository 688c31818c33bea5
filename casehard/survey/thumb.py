"""A Cortex-M image's code and stores: from the verifier where it was hardened, and otherwise from a lift."""

from __future__ import annotations

from collections.abc import Iterator

from casehard.isa import summary
from casehard.isa.instruction import Access
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.registers import CONTROL, MSP, SP
from casehard.isa.thumb.system import PROTECTION_UNITS
from casehard.model.ranges import Range, common, without
from casehard.rewriter.program import Function, Node, Program, Role
from casehard.rewriter.thumb.transfer import address_of
from casehard.rewriter.values import Kind, number_of
from casehard.survey.code import Code, verified_code
from casehard.survey.functions import from_symbols
from casehard.survey.subject import Subject
from casehard.survey.sweep import declared_code, follow, sweep, swept_code
from casehard.verify import rules

# The dispatcher checks PSP, and no proof rests on the others.
_SET_BY_KERNELS = ("msr psp", "msr primask", "cpsid i", "cpsie")
_NULL_PAGE = 0x100  # an optional hook that was not linked is null


def _verified_code(subject: Subject) -> Code:
    derivation, code = subject.derivation, verified_code(subject)
    code.fixed_stores = dict(derivation.stray_stores)
    unconfined = {found.address for found in derivation.findings if found.rule == rules.UNCONFINED_STORE.id}
    in_tasks = {found.address for found in derivation.findings if found.rule == rules.PRIVILEGED_TASK.id}
    stores = {address for address, site in code.sites.items() if site.summary.traits & summary.STORES}
    code.unproven_stores = (unconfined | in_tasks & stores) - code.fixed_stores.keys()
    faulted = {finding.address for finding in derivation.findings}
    has_kernel = derivation.all_hold and derivation.memory is not None and derivation.memory.tasks is not None
    for site in code.sites.values():
        instruction = decode(site.code) if site.summary.name == "msr" and site.address not in faulted else None
        if instruction and instruction.operands.get("k") in (MSP, CONTROL):
            code.guarded.add(site.address)
        is_kernel_state = has_kernel and site.summary.name.startswith(("msr", "cps"))
        if is_kernel_state and site.text.startswith(_SET_BY_KERNELS) and site.text != "cpsid if":
            code.guarded.add(site.address)
    return code


def accesses(function: Function) -> Iterator[tuple[Node, Access]]:
    """Yields each load and store of a function."""
    for node in function.nodes:
        if node.instruction and node.instruction.access:
            yield node, node.instruction.access


def _note_store(node: Node, access: Access, code: Code) -> None:
    """Notes where a lifted privileged store goes, or that this is not proven."""
    where = address_of(access, node.before)
    if where is not None and where.kind is Kind.CONSTANT:
        span = Range(where.number, where.number + access.size)
        if code.fixed_stores.setdefault(node.address, span) != span:
            code.unproven_stores.add(node.address)
    hint = number_of(where, Kind.NEAR)
    if hint is not None and any(at in unit for unit in PROTECTION_UNITS for at in (hint, hint + access.offset)):
        code.near_protection.add(node.address)
    in_frame = access.base == SP and access.index < 0
    if not in_frame and not (where is not None and where.proven and where.kind in (Kind.CONSTANT, Kind.STACK)):
        code.unproven_stores.add(node.address)


def _distrust_stores(code: Code, analysed: set[int]) -> None:
    """Takes each privileged store that was not `analysed` for unproven, unless it goes through sp."""
    for site in code.sites.values():
        if site.summary.traits & summary.STORES and site.address not in analysed:
            access = instruction.access if (instruction := decode(site.code)) else None
            if not (access and (access.unprivileged or (access.base == SP and access.index < 0))):
                code.unproven_stores.add(site.address)
                code.unlifted_stores.add(site.address)


def _calls_elsewhere(subject: Subject, code: Code) -> dict[int, int]:
    """Returns the calls whose target is not in the image, with that target."""
    direct = {address: site.target for address, site in code.sites.items() if site.target is not None}
    calls = (direct | code.far_calls).items()
    return {address: target for address, target in calls if target >= _NULL_PAGE and not subject.stretch_at(target)}


def _lifted_code(subject: Subject, program: Program) -> Code:
    code, functions, analysed = Code(), program.all_functions(), set[int]()
    lifted = [span for function in functions for span in function.code]
    literals = [span for function in functions for span in function.literals]
    named = [span for span, _ in from_symbols(subject.image)]
    moved = without((stretch.span for stretch in subject.stretches), subject.image.loaded)
    unlifted = without(common([*named, *moved], declared_code(subject)), [*lifted, *literals])
    for spans in (lifted, unlifted):
        code.sites |= {site.address: site for site in sweep(subject, spans)}
    follow(subject, program.loose_ends, code, {address for span in literals for address in range(span.start, span.end)})
    if named:  # the sweep of each function has covered what lies behind them
        code.gaps = {address: why for address, why in code.gaps.items() if not subject.functions.at(address)}
    for function in functions:
        for node, access in accesses(function):
            if access.store and not access.unprivileged:
                _note_store(node, access, code)
                analysed.add(node.address)
        for node in function.with_role(Role.INDIRECT_CALL, Role.INDIRECT_TAIL_CALL):
            if node.known_callee is not None:
                code.far_calls[node.address] = node.known_callee
    _distrust_stores(code, analysed)
    for address, target in _calls_elsewhere(subject, code).items():
        code.gaps[address] = f"the code at {target:#010x} is not in the image, or is copied there"
    code.pointed_to = {function.address for function in functions if function.address_taken}
    code.assumptions.append("the code is what the lift and the symbols found, and control stays on its paths")
    return code


def cortex_m_code(subject: Subject) -> Code:
    """Returns an image's code: as the verifier walked it, or else from a lift, or else from a sweep."""
    if subject.manifest:
        return _verified_code(subject)
    if subject.program:
        return _lifted_code(subject, subject.program)
    code = swept_code(subject)
    _distrust_stores(code, set())
    return code
