"""Proves a hardened image against its original."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from casehard.isa.instruction import Flow
from casehard.isa.thumb.vectors import read_vectors
from casehard.model.proofs import ProofStatus, Unproved
from casehard.model.ranges import Range, merged
from casehard.proving.data import check_data
from casehard.proving.graph import Function, Graph, Pair, Start
from casehard.proving.hints import Hints
from casehard.proving.liveness import compute_liveness
from casehard.proving.lockstep import NO_MODEL
from casehard.proving.machine import Machine
from casehard.proving.obligations import any_unmet, judge, obligations_of
from casehard.proving.riscv import RiscV
from casehard.proving.solver import Solver
from casehard.proving.thumb import Thumb
from casehard.runtime.listing import Role

_REPORT_EVERY = 256


@dataclass(frozen=True)
class Findings:
    """What a proof has covered, and what is left unproved."""

    blocks: int
    by_solver: int  # the blocks whose two forms did not come out as the same terms
    pins: int
    unproved: list[Unproved]
    known: list[Range]  # the code and literals of the original, as far as the proof or the address map knows them


class Prover:
    def __init__(self, hints: Hints, solver: Solver) -> None:
        self._hints = hints
        is_riscv = hints.manifest.arch == "rv32"
        self._machine: Machine = RiscV(hints.manifest, hints.original.isa) if is_riscv else Thumb(hints.manifest)
        self._solver, self._graph = solver, Graph(self._machine, hints, solver)

    def prove(self, jobs: int | None, progress: Callable[[str], None]) -> Findings:
        """Pairs the blocks, solves what is left to show for each pair, and checks the data."""
        machine, hints, shown = self._machine, self._hints, -1

        def count(pairs: int) -> None:
            nonlocal shown
            if pairs // _REPORT_EVERY != shown:
                shown = pairs // _REPORT_EVERY
                progress(f"pairing blocks: {pairs}")

        unproved = list(self._add_roots())
        pairs = self._graph.explore(count)
        for function in self._graph.functions.values():
            function.live_at_exit |= machine.callee_saved
        compute_liveness(pairs, machine)
        obligations = {pair: found for pair in pairs if (found := obligations_of(pair, machine))}
        progress(f"solving {len(obligations)} of {len(pairs)} blocks")
        self._solver.prepare(map(any_unmet, obligations.values()), jobs)
        verdicts = {pair: judge(pair, found, self._solver, machine) for pair, found in obligations.items()}
        failed = _excusing_stack_changes({pair: verdict for pair, verdict in verdicts.items() if verdict})
        blocked = [pair for pair, verdict in failed.items() if verdict.reason != NO_MODEL[Role.LONGJMP]]
        visited = {address for pair in pairs for address in pair.visited}
        unproved += [*failed.values(), *self._unreached(blocked, visited)]
        progress("checking data")
        code = merged(self._span(address) for address in visited | hints.moved)
        constants = merged(Range(start, start + size) for pair in pairs for start, size in pair.constants)
        unproved += check_data(hints, [*code, hints.manifest.vectors], constants)
        worst = {(one.subject, one.address): one for one in sorted(unproved, key=_is_refuted)}
        blocks = {pair.old for pair in pairs if pair.start is not Start.PIN}
        return Findings(
            len(blocks | {address for subject, address in worst if subject == "block"}),
            len({pair.old for pair in obligations if pair.start is not Start.PIN}),
            len({pair.old for pair in pairs if pair.start is Start.PIN}),
            sorted(worst.values(), key=lambda one: (not _is_refuted(one), one.address)),
            merged([*code, *constants, hints.manifest.vectors]),
        )

    def _span(self, address: int) -> Range:
        instruction = self._machine.decode(self._hints.original, address)
        return Range(address, address + (instruction.size if instruction else 0))

    def _add_roots(self) -> Iterator[Unproved]:
        """Adds every function, pin and vector to the graph. Yields what is wrong with any of them already."""
        hints, graph, machine = self._hints, self._graph, self._machine
        handlers = {new: key & ~1 for new, key in hints.rows("trap_table")}
        for new, old in hints.entries.items():
            if new not in handlers:
                graph.function(old, new)
        for new, old in handlers.items():  # behind the two loads that end the dispatcher's work
            graph.function(old, self._behind_load(self._behind_load(new)))
        pins = {pin: pin for pin in hints.manifest.pins}
        for old, new in [*pins.items(), *hints.looked_up.items()]:
            if old != new or not hints.is_foreign(old):
                graph.function(old, new, Start.PIN).live_at_exit = machine.results
        for stub in hints.manifest.entry_stubs:
            graph.function(stub, stub, Start.PIN)
        for pin in pins.keys() - hints.looked_up.keys():
            if "cfi" in hints.manifest.passes and not machine.has_label(hints.hardened, pin):
                yield Unproved("pin", pin, pin, ProofStatus.REFUTED, "it has no label, so each call by pointer fails")
        if machine.code_bit:
            yield from self._add_vectors()
        else:
            graph.function(hints.manifest.vectors.start, hints.manifest.vectors.start, Start.PIN)

    def _behind_load(self, address: int) -> int:
        """The address behind the hardened image's instruction here, if that is an `lw`."""
        instruction = self._machine.decode(self._hints.hardened, address)
        return address + (instruction.size if instruction and instruction.name == "lw" else 0)

    def _add_vectors(self) -> Iterator[Unproved]:
        hints, table = self._hints, self._hints.manifest.vectors
        vectors = read_vectors(hints.original.number, table, hints.manifest.arch)
        for number in range(table.size // 4):
            at = table.start + 4 * number
            old, new = hints.original.number(at), hints.hardened.number(at) or 0
            if number in vectors and new & 1 and not hints.is_foreign(vectors[number] & ~1):
                self._graph.function(vectors[number] & ~1, new & ~1, Start.PIN)
            elif old != new and number == 0:
                yield Unproved("datum", at, at, ProofStatus.UNKNOWN, "the stack has moved")
            elif old != new and not self._is_checksum(number):
                standing = ProofStatus.REFUTED if number in vectors else ProofStatus.UNKNOWN
                yield Unproved("datum", at, at, standing, f"vector {number} changed")

    def _is_checksum(self, number: int) -> bool:
        """Whether this vector is the checksum that makes the first eight add up to zero, as some boot ROMs want."""
        start = self._hints.manifest.vectors.start
        return number == 7 and not sum(self._hints.hardened.number(start + 4 * n) or 0 for n in range(8)) % (1 << 32)

    def _unreached(self, failed: Sequence[Pair], visited: set[int]) -> Iterator[Unproved]:
        """Yields the blocks that no path has reached, and that may yet run.

        Code that no path reaches is dead, unless it may lie behind a block that could not be followed.
        """
        hints, in_doubt, pending = self._hints, set[Function](), [pair.function for pair in failed]
        while pending:
            if (function := pending.pop()) not in in_doubt:
                in_doubt.add(function)
                pending += [] if function.returns else [caller.function for caller in function.callers]
        for extent in {hints.extents[function.new] for function in in_doubt if function.new in hints.extents}:
            olds = {old: new for new in range(extent.start, extent.end, 2) for old in hints.labels.get(new, ())}
            following = None
            for old in sorted(olds.keys() - visited):
                if old != following:
                    yield Unproved("block", old, olds[old], ProofStatus.UNKNOWN, "no proved block leads here")
                instruction = self._machine.decode(hints.original, old)
                following = old + instruction.size if instruction and instruction.flow is Flow.NEXT else None


def _excusing_stack_changes(failed: dict[Pair, Unproved]) -> dict[Pair, Unproved]:
    """The verdicts, with UNKNOWN for every block of a function that changes its stack.

    A function that changes its stack does so at another place once hardened, and differs in between.
    """
    reasons = {
        pair.function: problem.reason
        for pair in failed
        for problem in pair.problems
        if problem.reason in NO_MODEL.values()
    }
    return {
        pair: replace(one, standing=ProofStatus.UNKNOWN, reason=reasons[pair.function], counter_example={})
        if pair.function in reasons
        else one
        for pair, one in failed.items()
    }


def _is_refuted(unproved: Unproved) -> bool:
    return unproved.standing is ProofStatus.REFUTED
