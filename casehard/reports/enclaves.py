"""The results of `enclave` and `attest`, for a terminal."""

from __future__ import annotations

from casehard.reports.escaping import as_lines
from casehard.reports.results import Attestation, EnclaveImage


def enclave_text(result: EnclaveImage) -> str:
    width = max(len(party.name) for party in result.parties)
    lines = [f"Wrote {result.output}, and verified it", "", f"  {'':<{width + 4}}{'flash':<22}{'RAM':<22}PMP entries"]
    lines += [
        f"  {party.number:>2} {party.name:<{width}} {party.flash!s:<22}{party.ram!s:<22}{party.pmp_entries}"
        + (", hardened" if party.hardened else "")
        for party in result.parties
    ]
    rewritten, emulated = (result.counts[f"{kind}_csr_accesses"] for kind in ("rewritten", "emulated"))
    lines += [
        "",
        f"The monitor takes {result.monitor_flash:,} bytes of flash and {result.monitor_ram:,} of RAM.",
        f"Of the kernel's CSR instructions, {rewritten} are rewritten, and the monitor emulates {emulated}.",
        *([f"The device's public key is {result.public_key.hex()}"] if result.public_key else []),
    ]
    verdicts = [f"{verdict.name} {verdict.status}" for verdict in result.properties]
    for title, entries in (("Properties", verdicts), ("Assumptions", result.assumptions), ("Notes", result.notes)):
        lines += ["", title, *(f"  {entry}" for entry in entries)] if entries else []
    return as_lines(lines)


def attestation_text(result: Attestation) -> str:
    if not result.passed:
        return as_lines([f"{result.report} does not attest {result.image}", *(f"  {text}" for text in result.problems)])
    lines = [f"{result.report} attests {result.image}", f"  asked for by: {result.caller}"]
    return as_lines([*lines, f"  running: {', '.join(result.running)}"])
