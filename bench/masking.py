"""`make bench-masking`: what instruction masking costs, and how soon wrong jumps and changed cells are caught."""

from __future__ import annotations

import random
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import Any, NamedTuple

import casehard
from bench.ground_truth import code_bytes
from casehard.emulation.masked_core.core import Machine, Snapshot
from casehard.image.files import load
from casehard.isa.riscv.ecr import next_mask
from casehard.model import manifest
from casehard.model.options import MASKING, SPLIT_20, VARIANTS
from casehard.sealing.blocks import BLOCK, CELL, Opened, Sealer
from casehard.sealing.images import is_sealed, unseal_image
from casehard.sealing.keys import SECRET_SIZE, Key, read_key, write_key
from casehard.verify.context import Context
from casehard.verify.masked.code import MaskedCode
from casehard.verify.masked.verifier import walk_all
from casehard.verify.masked.walk import Found
from corpus.boards import BOARDS, Run
from corpus.build import build
from corpus.options import options_for

KINDS = ("code", "constants", "RAM")
PARTS = {"ciphertext": range(128), "metadata": range(128, 192), "tag": range(192, 8 * CELL)}  # in bits

_BOARD, _PROGRAMS, _TRIALS = "rv32im", ("coremark", "codec", "script"), 1000
_MOST_EXTRA = 0.35
_MOST_STEPS = 1_000_000_000
_PATIENCE = 10_000  # a wrong jump that runs this many instructions counts as never trapped
_WINDOW = 2000  # instructions between two states in which cells are changed
_BINS = {"0": range(1), "1": range(1, 2), "2": range(2, 3), "3": range(3, 4), "4-7": range(4, 8)}
_BINS |= {"8+": range(8, _PATIENCE + 1)}


def seeded_key(folder: Path, seed: int = 0) -> Path:
    """Writes a fixed key, so that figures repeat, and returns its path. It is no secret."""
    path = folder / f"seed-{seed}.key"
    write_key(path, Key(random.Random(seed).randbytes(SECRET_SIZE)))
    return path


def mask(original: Path, output: Path, board: str, key: Path, **options: Any) -> casehard.Hardening:
    return casehard.harden(original, output, options_for(board, passes=[MASKING], key=key, **options))


def run_on_model(image: Path, key: Path | None = None, argument: str = "none", steps: int = _MOST_STEPS) -> Run:
    """Runs an image on the masked core, like `boards.run`, but counts every instruction since reset."""
    printed = bytearray()
    done = casehard.run(image, casehard.Options(key=key), arguments=[argument], steps=steps, console=printed.extend)
    output = re.sub(r"ticks \d+ x \d+\n", "", printed.decode(errors="replace"))
    return Run(None if done.ending == "limit" else done.status, output, done.instructions)


def masked_code(path: Path, key_file: Path) -> MaskedCode:
    """Returns each instruction's mask, as the verifier derives it."""
    image, key = load(path), read_key(key_file)
    section = image.section(manifest.SECTION)
    hints = manifest.Manifest.from_bytes(section.data if section else b"")
    context = Context(unseal_image(image, Sealer(key)).image if is_sealed(image) else image, hints)
    found = Found(context, MaskedCode(context))
    walk_all(found, image.entry, key.reset_mask)
    return found.code


def _machine(image: Path, key: Key, sealer: Sealer | None = None) -> Machine:
    return Machine(load(image), reset_mask=key.reset_mask, sealer=sealer, argument="none", console=lambda _: None)


def wrong_jumps(image: Path, key: Path, trials: int, *, redirected: bool = False, seed: int = 0) -> list[int | None]:
    """Returns the instructions that retire after each jump before a trap or a violation, or None where there is
    neither.

    A jump leaves a state of a real run, and keeps its mask. It goes to any other instruction. If `redirected`,
    it replaces a jump to the start of one chunk, and goes to the start of another.
    """
    rng, masks, machine = random.Random(seed), masked_code(image, key).masks, _machine(image, read_key(key))
    starts = {address for address in masks if masks[address] != next_mask(masks.get(address - 4, 0))}
    targets, reset = sorted(starts if redirected else masks), machine.snapshot()
    length = machine.run(_MOST_STEPS).instructions
    machine.restore(reset)
    counts, retired = list[int | None](), 0
    for moment in sorted(rng.randrange(length - _WINDOW) for _ in range(trials)):
        retired = machine.run(max(moment - retired, 0)).instructions
        while redirected and machine.pc not in starts:
            retired = machine.run(1).instructions
        state = machine.snapshot()
        machine.pc = next(target for target in rng.sample(targets, 2) if target != machine.pc)
        outcome = machine.run(_PATIENCE, stop_at_trap=True)
        counts.append(outcome.instructions - retired if outcome.ending in ("trap", "violation") else None)
        machine.restore(state)
    return counts


class _Witness(Sealer):
    """Notes the blocks that the core opens or seals again."""

    def __init__(self, key: Key) -> None:
        super().__init__(key)
        self.opened: dict[int, bool] = {}  # and whether each is executable
        self.stored: set[int] = set()

    def open(self, address: int, cell: bytes) -> Opened | None:
        found = super().open(address, cell)
        self.opened[address] = bool(found and found.executable)
        return found

    def reseal(self, address: int, old_cell: bytes, data: bytes, valid: int) -> bytes:
        self.stored.add(address)
        return super().reseal(address, old_cell, data, valid)


def _blocks_run(machine: Machine) -> set[int]:
    """Steps through one window."""
    blocks = set()
    for _ in range(_WINDOW):
        blocks.add(machine.pc & -BLOCK)
        if (outcome := machine.run(1)).ending != "limit":
            raise RuntimeError(f"the untouched firmware ends too soon: {outcome.reason}")
    return blocks


class _Use(NamedTuple):
    state: Snapshot
    block: int  # the firmware uses it within a window of that state


class Change(NamedTuple):
    kind: str  # of the block that is used
    what: str  # the part of the flipped bit, or the kind of the other block
    caught: bool


class Tampering:
    """Changes a cell of a running sealed image, shortly before the firmware itself uses that block."""

    def __init__(self, image: Path, key_file: Path, windows: int, seed: int = 0) -> None:
        key, self._rng = read_key(key_file), random.Random(seed)
        witness = _Witness(key)
        self._machine = machine = _machine(image, key, witness)
        self._uses: dict[str, dict[int, list[_Use]]] = {kind: {} for kind in KINDS}
        for _ in range(windows):
            state, ran = machine.snapshot(), _blocks_run(machine)
            for block in sorted(witness.opened.keys() | witness.stored):
                kind = "RAM" if block >= BOARDS[_BOARD].ram else "code" if witness.opened.get(block) else "constants"
                if kind != "code" or block in ran:  # the model opens code ahead of branches that skip it
                    self._uses[kind].setdefault(block, []).append(_Use(state, block))
                machine.write_cell(block, machine.read_cell(block))  # so that its next use opens it again
            witness.opened.clear()
            witness.stored.clear()

    def blocks(self, kind: str) -> int:
        return len(self._uses[kind])

    def _pick(self, kind: str, but: int | None = None) -> _Use:
        block = self._rng.choice([block for block in self._uses[kind] if block != but])
        return self._rng.choice(self._uses[kind][block])

    def _is_caught(self, *blocks: int) -> bool:
        outcome = self._machine.run(_WINDOW)
        broken = (f"the seal of the block at {block:#010x} is broken" for block in blocks)
        return outcome.ending == "violation" and any(words in outcome.reason for words in broken)

    def flips(self, trials: int) -> Iterator[Change]:
        for trial in range(trials):
            kind, bit = KINDS[trial % len(KINDS)], self._rng.randrange(8 * CELL)
            state, block = self._pick(kind)
            self._machine.restore(state)
            cell = int.from_bytes(self._machine.read_cell(block), "little") ^ 1 << bit
            self._machine.write_cell(block, cell.to_bytes(CELL, "little"))
            yield Change(kind, next(part for part, bits in PARTS.items() if bit in bits), self._is_caught(block))

    def swaps(self, trials: int) -> Iterator[Change]:
        for trial in range(trials):
            kind, other_kind = KINDS[trial % len(KINDS)], KINDS[trial // len(KINDS) % len(KINDS)]
            state, block = self._pick(kind)
            other = self._pick(other_kind, but=block).block
            self._machine.restore(state)
            mine, theirs = self._machine.read_cell(block), self._machine.read_cell(other)
            self._machine.write_cell(block, theirs)
            self._machine.write_cell(other, mine)
            yield Change(kind, other_kind, self._is_caught(block, other))


@dataclass(frozen=True)
class Cost:
    instructions: float  # masked, as a multiple of plain
    size: float  # the code and all added flash, as a multiple of the code
    seconds: float  # of the masked run


def cost(original: Path, output: Path, key: Path, variant: str) -> Cost:
    result, before = mask(original, output, _BOARD, key, masking=variant), run_on_model(original)
    started, after = time.perf_counter(), run_on_model(output, key)
    seconds = time.perf_counter() - started
    if (before.status, after.status, after.output) != (0, 0, before.output):
        raise RuntimeError(f"{original} under {variant} ends with {after.status} after {after.output[-80:]!r}")
    added = result.flash_after - result.flash_before
    return Cost((after.instructions or 0) / (before.instructions or 1), 1 + added / code_bytes(original), seconds)


def _table(title: str, heads: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [heads, ["---", *["--:"] * (len(heads) - 1)], *rows]
    print(title, "", *(f"| {' | '.join(map(str, line))} |" for line in lines), "", sep="\n", flush=True)


def _print_costs(folder: Path, key: Path) -> bool:
    costs = {
        program: [cost(build(program, _BOARD), folder / f"{program}-{name}.elf", key, name) for name in VARIANTS]
        for program in _PROGRAMS
    }
    ratios = {program: [*(c.instructions for c in row), *(c.size for c in row)] for program, row in costs.items()}
    ratios["geometric mean"] = [geometric_mean(column) for column in zip(*ratios.values(), strict=True)]
    heads = ["Program", *(f"{what}, `{name}`" for what in ("Instructions", "Size") for name in VARIANTS)]
    rows = [[name, *(f"{ratio - 1:+.1%}" for ratio in row)] for name, row in ratios.items()]
    _table(f"Extra instructions, and extra flash as a share of the code ({_BOARD}, GCC -O2):", heads, rows)
    times = (f"{each.seconds:.1f} s under {name}" for name, each in zip(VARIANTS, costs["coremark"], strict=True))
    print(f"CoreMark on the model: {', '.join(times)}.\n")
    return ratios["geometric mean"][VARIANTS.index(SPLIT_20)] - 1 <= _MOST_EXTRA


def _print_jumps(folder: Path, key: Path) -> None:
    for redirected, what in ((False, "jumps to any wrong instruction"), (True, "jumps to the wrong chunk's start")):
        rows = []
        for variant in VARIANTS:
            counts = wrong_jumps(folder / f"coremark-{variant}.elf", key, _TRIALS, redirected=redirected)
            ran = [count for count in counts if count is not None]
            histogram = (sum(count in span for count in ran) for span in _BINS.values())
            rows.append([f"`{variant}`", f"{mean(ran):.2f}", f"{median(ran):g}", max(ran), *histogram])
            rows[-1].append(counts.count(None))
        heads = ["Variant", "Mean", "Median", "Most", *_BINS, "No trap"]
        _table(f"Instructions that retire before a trap or violation, after {_TRIALS} {what} in CoreMark:", heads, rows)


def _print_tampering(folder: Path, key: Path) -> bool:
    mask(build("coremark", _BOARD), sealed := folder / "sealed.elf", _BOARD, key, seal=True)
    tampering, missed = Tampering(sealed, key, windows=250), 0
    for what, columns, changes in (
        ("flipped bits", PARTS, list(tampering.flips(_TRIALS))),
        ("swaps with another block", KINDS, list(tampering.swaps(_TRIALS))),
    ):
        tried, caught = Counter(c[:2] for c in changes), Counter(c[:2] for c in changes if c.caught)
        rows = [
            [kind, tampering.blocks(kind), *(f"{caught[kind, name]} of {tried[kind, name]}" for name in columns)]
            for kind in KINDS
        ]
        title = f"Caught when sealed CoreMark uses the {BLOCK}-byte block: {caught.total()} of {_TRIALS} {what}."
        _table(title, ["Block", "Blocks in use", *columns], rows)
        missed += _TRIALS - caught.total()
    return not missed


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        key = seeded_key(folder := Path(name))
        is_cheap = _print_costs(folder, key)
        _print_jumps(folder, key)
        return 0 if _print_tampering(folder, key) and is_cheap else 1


if __name__ == "__main__":
    sys.exit(main())
