"""The result of `prove`, for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from casehard.model.proofs import ProofStatus, Unproved
from casehard.reports.escaping import as_lines, hex_address
from casehard.reports.results import Proof

_MOST_LISTED = 20


def _listed(title: str, entries: Sequence[list[str]]) -> Iterator[str]:
    if entries:
        yield from ("", title)
        yield from (f"  {line}" for entry in entries[:_MOST_LISTED] for line in entry)
    if len(entries) > _MOST_LISTED:
        yield f"  and {len(entries) - _MOST_LISTED:,} more; --format json lists them all"


def _entry(one: Unproved) -> list[str]:
    moved = "" if one.new_address in (None, one.address) else f", now at {hex_address(one.new_address or 0)}"
    example = ", ".join(f"{name} = {value:#x}" for name, value in one.counter_example.items())
    heading = f"{one.subject} {hex_address(one.address)}{moved}: {one.reason}"
    return [heading, f"  with {example}"] if example else [heading]


def proof_text(result: Proof) -> str:
    share = result.proved * 10_000 // max(result.blocks, 1) / 100  # rounded down, so that 100% means all
    is_refuted = any(one.standing is ProofStatus.REFUTED for one in result.unproved)
    lines = [
        f"{result.hardened} {'differs from' if is_refuted else 'against'} {result.original}",
        f"{result.proved:,} of {result.blocks:,} blocks proved ({share:.2f}%), "
        f"{result.refuted:,} refuted, {result.unknown:,} unknown; {result.pins:,} pins and vectors checked",
    ]
    if result.required is not None and result.proved < result.required:
        lines.append(f"The policy requires {result.required:,} proved blocks.")
    for standing in (ProofStatus.REFUTED, ProofStatus.UNKNOWN):
        lines += _listed(standing.capitalize(), [_entry(one) for one in result.unproved if one.standing is standing])
    unseen = [[f"{hex_address(span.start)}, {span.size} bytes"] for span in result.unseen_code or ()]
    lines += _listed("Code that only angr's CFG finds, which may be data or padding", unseen)
    if result.unseen_code is None:
        lines += ["", "There is no second opinion from angr's CFG."]
    return as_lines(lines)
