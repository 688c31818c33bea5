"""Opens the seals, has all code walked from the reset mask, and sums up."""

from __future__ import annotations

from dataclasses import replace

from casehard.image.image import Image
from casehard.isa.riscv import ecr
from casehard.isa.riscv.summary import instruction_set
from casehard.model.findings import CORE_PROPERTIES, MASKING_PROPERTIES, Finding, Property, Rule, Verdict
from casehard.model.manifest import Manifest
from casehard.model.ranges import covered
from casehard.sealing.blocks import BLOCK, Sealer
from casehard.sealing.images import Unsealed, is_sealed, unseal_image
from casehard.sealing.keys import Key
from casehard.verify import rules
from casehard.verify.context import Context
from casehard.verify.findings import finding, verdict
from casehard.verify.masked.code import MaskedCode
from casehard.verify.masked.state import State
from casehard.verify.masked.walk import Found, Walk
from casehard.verify.released import NotAcceptedError
from casehard.verify.results import Derivation, Reach

_ASSUMED = (
    "the core has the ECR extension and this key, starts at {entry:#010x}, and takes every trap through mtvec",
    "functions give back sp and the saved registers, and the firmware's own stores leave the return masks alone",
    "a trap handler resumes at mepc or one instruction later",
)
_STAYS_SECRET = "no mask leaks through a load of the firmware"
_FLASH_UNREAD = "nobody reads the image, from which the masks can be worked out"


def _verdicts(findings: list[Finding], manifest: Manifest, sealed: bool) -> tuple[Verdict, ...]:
    secrecy = (_STAYS_SECRET,) if sealed else (_STAYS_SECRET, _FLASH_UNREAD)
    return tuple(
        verdict(name, findings, manifest.claims.get(name), () if name is Property.SEALED_MEMORY else secrecy)
        for name in (*CORE_PROPERTIES, *MASKING_PROPERTIES)
    )


def _whole_image(rule: Rule, image: Image, message: str) -> Finding:
    return finding(rule, image.loaded[0].start, message)


def _check_map(context: Context) -> None:
    memory = context.manifest.memory
    shadow = memory.shadow
    is_apart = shadow and not any(map(shadow.overlaps, (memory.stack, *context.image.loaded)))
    if not shadow or not is_apart or shadow.size != memory.stack.size or not covered(shadow, memory.ram):
        context.report(rules.RETURN_MASK, context.image.entry, "the return masks have no RAM of their own")


def walk_all(found: Found, entry: int, reset_mask: int) -> None:
    """Walks the boot code, the trap entries that it sets, and every function that those can reach."""
    if found.code.arrive(entry, entry, reset_mask):
        Walk(found, entry, State.at_entry(), is_boot=True).run()
        if not found.trap_entries:
            found.context.report(rules.TRAP_MASK, entry, "the boot code does not set mtvec and emt")
    for trap_entry in sorted(found.trap_entries):
        Walk(found, trap_entry, State.at_entry()).enter_trap().run()
    walked = set[int]()
    while found.pending:
        if (function := found.pending.pop()) not in walked:
            walked.add(function)
            Walk(found, function, State.at_entry(found.code.masks[function])).run()
    for site, source in found.resumed.items():
        if site not in found.context.facts.return_sites:
            found.context.report(rules.RETURN_MASK, source, f"longjmp may go to {site:#010x}, which follows no call")


def _check_seals(context: Context, opened: Unsealed, code: MaskedCode) -> None:
    for address in opened.broken:
        context.report(rules.BROKEN_SEAL, address, "the block's tag does not match")
    running = {address & -BLOCK for address in code.masks}
    executable = {address for span in opened.executable for address in range(span.start, span.end, BLOCK)}
    for address in running - executable:
        context.report(rules.BROKEN_SEAL, address, "the block holds code, and is marked no-execute")
    for address in executable - running:
        context.report(rules.EXECUTABLE_DATA, address, "the block may run, and holds no code that an edge leads to")


def _only_masked(image: Image) -> Finding:
    return _whole_image(rules.ONLY_MASKED, image, "the image is masked, and has none of the other protections")


def without_key(image: Image, manifest: Manifest) -> Derivation:
    findings = [_only_masked(image), _whole_image(rules.NO_KEY, image, "the image is masked, and no key was given")]
    return Derivation(_verdicts(findings, manifest, False), tuple(findings), manifest.memory)


def verify(image: Image, manifest: Manifest, key: Key) -> Derivation:
    opened = unseal_image(image, Sealer(key)) if is_sealed(image) else None
    context = Context(opened.image if opened else image, manifest)
    found = Found(context, MaskedCode(context))
    _check_map(context)
    try:
        walk_all(found, image.entry, key.reset_mask)
    except NotAcceptedError as error:
        context.report(replace(error.rule, breaks=MASKING_PROPERTIES), image.entry, str(error))
    else:
        found.code.report_shared_masks()
        if opened:
            _check_seals(context, opened, found.code)

    unmasked = found.code.unmasked()
    findings = [_only_masked(image), *context.findings.listed(instruction_set(32, ecr.ISA), unmasked)]
    if not opened:
        findings.append(_whole_image(rules.NOT_SEALED, image, "the image is not sealed"))
    reach = Reach(
        frozenset(found.entries),
        frozenset(context.facts.table_targets),
        frozenset(found.resumed),
        frozenset(context.facts.return_sites),
        frozenset(found.lookups),
    )
    assumptions = tuple(text.format(entry=image.entry) for text in _ASSUMED)
    verdicts, walked = _verdicts(findings, manifest, bool(opened)), frozenset(found.code.masks)
    return Derivation(verdicts, tuple(findings), manifest.memory, (), assumptions, reach, walked, unmasked=unmasked)
