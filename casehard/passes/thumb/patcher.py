"""Runs the chosen passes on one function at a time."""

from __future__ import annotations

from collections import Counter
from functools import partial

from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import IP, NAMES
from casehard.model.memory import MemoryMap
from casehard.passes.likely_targets import LikelyTargets
from casehard.passes.long_jumps import Site, setjmp_functions
from casehard.passes.routines.thumb import Runtime
from casehard.passes.thumb import (
    cfi,
    exceptions,
    long_jumps,
    moved_vectors,
    protected_stores,
    shadow_stack,
    stack_guard,
    stack_limit,
    stack_pointer,
    store_hardening,
    tasks,
)
from casehard.passes.thumb.store_checks import StoreChecker
from casehard.passes.thumb.store_peepholes import rotate_loops
from casehard.planning.left_out import runs_as_it_is
from casehard.planning.thumb.left_out import check_left_out
from casehard.planning.thumb.memory_plan import MemoryPlan
from casehard.rewriter.program import Function, Node, Program, Role
from casehard.rewriter.thumb.tail_merging import sharing_functions
from casehard.rewriter.thumb.transfer import FRAMES


class Patcher:
    def __init__(
        self, program: Program, plan: MemoryPlan, runtime: Runtime, checks_calls: bool, core: Core, vtor: int | None
    ) -> None:
        """`vtor` is the word that stands for that register, if the firmware moves its table."""
        self._vtor = vtor
        self._program, self._plan, self._runtime, self._checks_calls = program, plan, runtime, checks_calls
        self._core, self._leave = core, exceptions.leaving(bool(plan.memory.tasks))
        self._stores = StoreChecker(program, plan.memory, plan.windows, core) if plan.windows else None
        self._setjmp, self._likely = setjmp_functions(program, FRAMES), LikelyTargets(program)
        self._sharing = sharing_functions(program)
        self.sites: list[Site] = []
        self.counts: Counter[str] = Counter()

    def patch(self, function: Function) -> None:
        program, memory = self._program, self._plan.memory
        if runs_as_it_is(program, function):
            check_left_out(program, function, memory, bool(self._plan.mpu), self._vtor is not None and function.stays)
        if function.stays:
            return
        if self._vtor is not None:
            moved_vectors.redirect_vtor(program, function, memory.ram, self._vtor, self._core)
        elif memory.shadow and not memory.guard:
            protected_stores.keep_vector_table(program, function, self._core)
        self._confine_stores(function, memory)
        if memory.shadow:
            self._shadow_stack(function, memory)
        elif self._core.is_armv6m:
            long_jumps.return_through_link(function)
        if self._checks_calls:
            leave = self._leave if function.is_handler and memory.shadow else None
            self.counts["checked_calls"] += cfi.check_calls(
                function, leave, self._core, partial(self._shortcut, function)
            )
        if self._stores and not function.trusted_as:
            self.counts["hardened_stores"] += self._stores.check_stores(function)
        elif self._plan.mpu and function not in self._sharing:
            rotate_loops(function)

    def _shortcut(self, function: Function, call: Node, register: int) -> str | None:
        if register == IP or call.role is not Role.INDIRECT_CALL or not (targets := self._likely.of(function, call)):
            return None
        name = "_".join(["shortcut", NAMES[register], *(f"{target:x}" for target in targets)])
        self._runtime.additions.blocks[name] = cfi.shortcut_listing(register, targets)
        return name

    def _confine_stores(self, function: Function, memory: MemoryMap) -> None:
        if (mpu := self._plan.mpu) and memory.guard:
            if not function.trusted_as:
                hardened = store_hardening.harden_stores(
                    self._program, function, memory, mpu.writable, function in self._sharing
                )
                self.counts["hardened_stores"] += hardened
            stack_guard.guard_stack(function, memory.guard)
        if self._stores:
            if not function.trusted_as:
                self._stores.settle_fixed_stores(function)
            self._limit_stack(function, memory)

    def _limit_stack(self, function: Function, memory: MemoryMap) -> None:
        stack_limit.check_stack_limit(function, memory.stack.start, self._core)
        if not memory.shadow:
            stack_pointer.settle_mode_changes(function, self._core)
            stack_pointer.refuse_other_stacks(function, memory.stack)
            if function.is_handler:
                stack_limit.check_on_entry(function, memory.stack.start)

    def _shadow_stack(self, function: Function, memory: MemoryMap) -> None:
        shadow = shadow_stack.Shadow(memory.stack, memory.shadow_distance, self._core, memory.tasks)
        (tasks.follow_switches if memory.tasks else stack_pointer.settle_mode_changes)(function, self._core)
        long_jumps.redirect_long_jumps(function, self._core)
        calls = [
            node for node in function.with_role(Role.CALL, Role.INDIRECT_CALL) if node.known_callee in self._setjmp
        ]
        stack_pointer.protect_stack_pointer(
            function, shadow, bool(calls), any_tokens=bool(self._setjmp), table=self._program.vector_table.start
        )
        if function.is_handler:
            exceptions.dispatch(function, self._runtime.additions.aliases, self._core, self._leave)
            if self._vtor is not None:
                moved_vectors.look_up(function, self._program.vector_table.start, self._vtor, self._leave)
        else:
            self.counts["shadowed_functions"] += shadow_stack.protect_returns(
                function, shadow, bool(calls) or function in self._sharing
            )
        if memory.tasks:
            shadow_stack.claim_frames(function, shadow)
        if calls:
            long_jumps.arm_sites(function, calls, shadow, self.sites)
