"""Runs the chosen passes on one function at a time."""

from __future__ import annotations

from collections import Counter
from functools import partial

from casehard.model.ranges import Range, common, merged
from casehard.passes.likely_targets import LikelyTargets
from casehard.passes.long_jumps import Site, setjmp_functions
from casehard.passes.riscv import cfi, csrs, long_jumps, stack_pointer, store_checks
from casehard.passes.riscv.return_in_register import choose_holders
from casehard.passes.riscv.shadow_stack import Shadow
from casehard.passes.riscv.stack_guard import Guard
from casehard.passes.riscv.tasks import Switches
from casehard.passes.routines.riscv import Runtime
from casehard.planning.left_out import runs_as_it_is
from casehard.planning.riscv.conflicts import refuse_closed
from casehard.planning.riscv.left_out import check_left_out
from casehard.planning.riscv.memory_plan import MemoryPlan
from casehard.planning.target import Target
from casehard.rewriter.program import Function, Node, Role
from casehard.rewriter.riscv.lift import RiscVProgram
from casehard.runtime.riscv import MSCRATCH_WORD


def _store_checks(program: RiscVProgram, plan: MemoryPlan, target: Target) -> store_checks.StoreChecks:
    """The fast path goes to the window that holds most of the variables."""
    used = merged([*target.statics, plan.memory.stack])
    in_ram = [span for span in plan.writable if any(map(span.overlaps, target.ram))]
    fast = max(in_ram, key=lambda window: (sum(span.size for span in common(target.statics, [window])), window.size))
    inside = common(used, [fast]) or [fast]
    return store_checks.StoreChecks(program.frames, plan.writable, fast, Range(inside[0].start, inside[-1].end))


class Patcher:
    def __init__(
        self, program: RiscVProgram, plan: MemoryPlan, target: Target, checks_calls: bool, runtime: Runtime | None
    ) -> None:
        """Without `runtime`, no shortcuts are made."""
        self._runtime, self._likely = runtime, LikelyTargets(program)
        self._program, self._plan, self._checks_calls = program, plan, checks_calls
        self._shadow = Shadow(plan.memory, program.frames, confined=bool(plan.pmp))
        self._checks = _store_checks(program, plan, target) if plan.writable and not plan.pmp else None
        self._setjmp = setjmp_functions(program, program.frames)
        # Inline checks need the temporaries more.
        self._holders = choose_holders(program, self._setjmp) if plan.memory.shadow and not self._checks else {}
        self.sites: list[Site] = []
        self.counts: Counter[str] = Counter()

    def patch(self, function: Function) -> None:
        program, plan, memory = self._program, self._plan, self._plan.memory
        if runs_as_it_is(program, function):
            check_left_out(program, function, plan)
        if function.stays:
            return
        if memory.tasks and memory.records:
            Switches(self._shadow, memory.records.start + self._shadow.width * MSCRATCH_WORD).follow(function)
        if memory.records:
            csrs.settle_csrs(function, memory.records, self._shadow.width, bool(plan.pmp))
            if function.is_handler:
                csrs.dispatch(function, program.core.xlen)
        shadowed = self._shadow_stack(function) if memory.shadow else {}
        if memory.guard:
            Guard(memory.guard, program.frames, faults=bool(plan.pmp)).protect(function, shadowed)
        if function.trusted_as and plan.pmp:
            csrs.unconfine_stores(function)
        elif memory.guard and not function.trusted_as:
            refuse_closed(function, program, program.frames, memory, plan.writable)
            confined = self._checks.harden(function) if self._checks else sum(1 for _ in function.stores())
            self.counts["hardened_stores"] += confined
        if self._checks_calls:
            self.counts["checked_calls"] += cfi.check_calls(
                function, program.frames, partial(self._check_for, function)
            )
        else:
            cfi.stop_null_calls(function)

    def _check_for(self, function: Function, call: Node) -> str:
        is_plain = call.role is Role.INDIRECT_CALL and call.instruction and not call.instruction.imm
        if not self._runtime or not is_plain or not (targets := self._likely.of(function, call)):
            return "check"
        name = "_".join(["shortcut", *(f"{target:x}" for target in targets)])
        self._runtime.add_stub(name, cfi.shortcut_listing(targets))
        return name

    def _shadow_stack(self, function: Function) -> dict[Node, int]:
        long_jumps.redirect_long_jumps(function)
        calls = [node for node in function.with_role(Role.CALL) if node.callee in self._setjmp]
        stack_pointer.protect_stack_pointer(
            function, self._shadow, bool(calls), any_tokens=bool(self._setjmp), has_traps=bool(self._program.handlers)
        )
        shadowed = (
            {}
            if function.is_handler
            else self._shadow.protect_returns(function, bool(calls), self._holders.get(function))
        )
        self.counts["shadowed_functions"] += bool(shadowed)
        if self._plan.memory.tasks:
            self._shadow.claim_frames(function)
        if calls:
            long_jumps.arm_sites(function, calls, self._shadow, self.sites)
        return shadowed
