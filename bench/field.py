"""`make field`: hardens each image of field.tsv for its own part, and prints the manual's table of outcomes.

`IMAGES="cw- toboot"` picks images by the start of their names.
"""

from __future__ import annotations

import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import casehard
from bench.prebuilt import Prebuilt, download, read_table
from casehard.image.files import load
from casehard.model.ranges import without

_ALL_PASSES = {"store-hardening", "shadow-stack", "cfi"}
_FEWEST_WHOLE = 6
_ADDRESS = re.compile(r" (?:at|to) 0x[0-9a-f]+")


class Kind(StrEnum):
    PART = "all three passes"
    POLICY = "all three passes, with `inspect`'s policy"
    IN_PART = "hardened in part"
    REFUSED = "refused"
    BROKEN = "BROKEN"


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    detail: str
    output: Path | None = None


def _cause(refusal: casehard.RefusalError) -> str:
    """Returns the reason's first clause."""
    return _ADDRESS.sub("", re.split("[:;]", refusal.reason)[0])


def _judge(image: Prebuilt, result: casehard.Hardening, policy: Path | None, cause: str) -> Outcome:
    """Checks that an output fits, by the table's own figures. `harden` has already verified and booted it."""
    output = Path(result.output)
    original = load(Path(result.image), raw_base=image.options.base)
    if excess := without(load(output).loaded, [*image.flash_ranges, *original.loaded]):
        return Outcome(Kind.BROKEN, f"it loads {excess[0]}, outside the part's flash")
    if not casehard.verify(output, casehard.Options(part=image.part), policy=policy).passed:
        return Outcome(Kind.BROKEN, "`verify` rejects the output")
    if lost := sorted(_ALL_PASSES - set(result.passes)):
        return Outcome(Kind.IN_PART, f"without {' and '.join(f'`{name}`' for name in lost)}: {cause}", output)
    if policy and "unhardened" in policy.read_text():
        return Outcome(Kind.IN_PART, f"with a function left out: {cause}", output)
    boot = result.boot_test
    detail = f"booted through {boot.functions} functions and {boot.accesses:,} accesses" if boot else "not booted"
    if any(verdict.status == "conditional" for verdict in result.verification.properties):
        detail += "; conditional"
    return Outcome(Kind.POLICY if policy else Kind.PART, detail, output)


def outcome_of(image: Prebuilt, folder: Path) -> Outcome:
    """Names the part and nothing else. If that is refused, tries the policy that `inspect` prints."""
    source, output, policy = download(image), folder / "hardened.elf", folder / "policy.toml"
    try:
        return _judge(image, casehard.harden(source, output, image.options), None, "")
    except casehard.RefusalError as refusal:
        cause = _cause(refusal)
    inspection = casehard.inspect(source, image.options)
    if not inspection.settled:
        return Outcome(Kind.REFUSED, cause)
    policy.write_text("\n".join(["version = 1", *inspection.policy, ""]))
    try:
        return _judge(image, casehard.harden(source, output, image.options, policy=policy), policy, cause)
    except casehard.CasehardError as error:
        return Outcome(Kind.BROKEN, f"`inspect`'s policy does not work: {str(error).splitlines()[0]}")


def main(prefixes: list[str]) -> bool:
    images = [image for image in read_table() if not prefixes or image.name.startswith(tuple(prefixes))]
    if not images:
        sys.exit(f"no name in field.tsv starts with {' or '.join(prefixes)}")
    print("| Image | Part | Outcome | |\n|---|---|---|---|")
    kinds = Counter[Kind]()
    for image in images:
        with tempfile.TemporaryDirectory() as scratch:
            outcome = outcome_of(image, Path(scratch))
        kinds[outcome.kind] += 1
        print(f"| `{image.name}` | {image.part} | {outcome.kind} | {outcome.detail} |", flush=True)
    print("\n| Outcome | Images |\n|---|--:|", *(f"| {kind} | {kinds[kind]} |" for kind in Kind), sep="\n")
    return not kinds[Kind.BROKEN] and (bool(prefixes) or kinds[Kind.PART] + kinds[Kind.POLICY] >= _FEWEST_WHOLE)


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1:]) else 1)
