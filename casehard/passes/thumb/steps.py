"""The steps for a Cortex-M: which patches each function gets, in order, and which routines they need."""

from __future__ import annotations

from functools import partial

from casehard.isa.thumb.core import Core
from casehard.isa.thumb.registers import FLAGS, IP, NAMES, STACK_LIMITS
from casehard.isa.thumb.system import MPU_SETTINGS
from casehard.model.memory import MemoryMap
from casehard.model.options import CFI, Options
from casehard.passes.likely_targets import LikelyTargets, table_stub_name
from casehard.passes.no_return import drop_traps_behind_calls
from casehard.passes.privileged import argument_checks
from casehard.passes.routines.thumb import Runtime
from casehard.passes.steps import Linked, Steps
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
from casehard.passes.thumb.labelled_link import link_with_label
from casehard.passes.thumb.store_checks import StoreChecker
from casehard.passes.thumb.store_peepholes import rotate_loops
from casehard.planning.plan import Plan, ShadowLayout
from casehard.planning.switches import TaskSwitch
from casehard.planning.thumb.left_out import check_left_out
from casehard.rewriter.program import CALLS, Function, Node, Program, Role
from casehard.rewriter.thumb.pins import plan_pins
from casehard.rewriter.thumb.tail_merging import share_endings, sharing_functions
from casehard.rewriter.thumb.transfer import FRAMES


def _sets_stack_limit(program: Program) -> bool:
    instructions = (node.instruction for function in program.all_functions() for node in function.nodes)
    return any(found and found.name == "msr" and found.operands.get("k") in STACK_LIMITS for found in instructions)


class ThumbSteps(Steps):
    def __init__(self, program: Program, plan: Plan, options: Options) -> None:
        super().__init__(program, plan, options)
        self._core = core = Core.of(plan.arch, plan.isolation.name)
        self._runtime = Runtime(program, plan.memory, options.on_violation, core)
        self._vtor = plan.memory.virtual_vtor if plan.moves_vectors else None  # the word that stands for VTOR
        self._leave = exceptions.leaving(has_tasks=plan.switch(TaskSwitch) is not None)
        self._stores = StoreChecker(program, plan.memory, plan.checks.writable, core) if plan.checks else None
        self._likely, self._sharing = LikelyTargets(program), sharing_functions(program)
        # Without `cfi`, labels still tell pinned functions from those that have to be looked up.
        self._checks_calls = bool(
            CFI in options.passes
            or plan.shadow
            or plan_pins(program, options.reclaim, None, core.is_armv6m, plan.kept_clear).looked_up
        )

    def patch(self) -> None:
        program, plan, runtime = self.program, self.plan, self._runtime
        if plan.checks:
            runtime.add_windows(plan.checks.writable)
        if plan.mpu:
            exceptions.filter_faults(program)
        self.narrow_targets(FRAMES)
        self.patch_each(self._patch_function)
        if plan.shadow and not self._core.is_armv6m:
            drop_traps_behind_calls(program)
        ram, call = plan.memory.open_ram(plan.isolation.writable), "mov ip, lr\nbl {}\nmov lr, ip".format
        runtime.add_argument_checks(argument_checks(program, self.options.privileged, ram, call, 1 << IP | FLAGS))
        if plan.shadow:
            may_lose_frames = MPU_SETTINGS in plan.isolation.writable or _sets_stack_limit(program)
            runtime.add_shadow_routines(self.sites, may_lose_frames)
        if plan.memory.guard or plan.shadow:
            runtime.add_boot(plan.arch, plan.mpu, bool(self.sites), plan.moves_vectors, self.options.facts)
        if plan.mpu:
            runtime.add_filter(plan.enables)

    def link(self) -> Linked:
        share_endings(self.program, self._core)
        return link_with_label(self, self._runtime, self._checks_calls, enforced=CFI in self.options.passes)

    def _patch_function(self, function: Function) -> None:
        program, memory = self.program, self.plan.memory
        check_left_out(program, function, self.plan)
        if function.stays:
            return
        if self._vtor is not None:
            moved_vectors.redirect_vtor(program, function, memory.ram, self._vtor, self._core)
        elif memory.shadow and not memory.guard:
            protected_stores.keep_vector_table(program, function, self._core)
        self._confine_stores(function, memory)
        if self.plan.shadow:
            self._shadow_stack(function, self.plan.shadow)
        elif self._core.is_armv6m:
            long_jumps.return_through_link(function)
        if self._checks_calls:
            leave = self._leave if function.is_handler and memory.shadow else None
            self.counts["checked_calls"] += cfi.check_calls(
                function, leave, self._core, partial(self._shortcut, function)
            )
        if self._stores and not function.trusted_as:
            self.counts["hardened_stores"] += self._stores.check_stores(function)
        elif self.plan.mpu and function not in self._sharing:
            rotate_loops(function)

    def _shortcut(self, function: Function, call: Node, register: int) -> str | None:
        """Adds a stub that compares a call's target with a table's entries or likely ones, and returns its name."""
        if entries := call.table_entries:
            name = table_stub_name(entries, NAMES[register])
            self._runtime.additions.blocks[name] = cfi.table_listing(register, entries, self._core.is_armv6m)
            return name
        if register == IP or call.role is not Role.INDIRECT_CALL or not (targets := self._likely.of(function, call)):
            return None
        name = "_".join(["shortcut", NAMES[register], *(f"{target:x}" for target in targets)])
        self._runtime.additions.blocks[name] = cfi.shortcut_listing(register, targets)
        return name

    def _confine_stores(self, function: Function, memory: MemoryMap) -> None:
        if (mpu := self.plan.mpu) and memory.guard:
            if not function.trusted_as:
                hardened = store_hardening.harden_stores(
                    self.program, function, memory, mpu.writable, self.plan.enables, function in self._sharing
                )
                self.counts["hardened_stores"] += hardened
            stack_guard.guard_stack(function, memory.guard)
        if self._stores:
            if not function.trusted_as:
                self._stores.refuse_closed_stores(function)
            self._limit_stack(function, memory)

    def _limit_stack(self, function: Function, memory: MemoryMap) -> None:
        stack_limit.check_stack_limit(function, memory.stack.start, self._core)
        if not memory.shadow:
            stack_pointer.restrict_mode_changes(function, self._core)
            stack_pointer.refuse_other_stacks(function, memory.stack)
            if function.is_handler:
                stack_limit.check_on_entry(function, memory.stack.start)

    def _shadow_stack(self, function: Function, layout: ShadowLayout) -> None:
        """Protects the function's returns, and the sp through which their shadow slots are found."""
        memory = self.plan.memory
        shadow = shadow_stack.Shadow(memory.stack, layout.distance, self._core, memory.tasks)
        if self.plan.switch(TaskSwitch):
            tasks.follow_switches(function, self._core)
        else:
            stack_pointer.restrict_mode_changes(function, self._core)
        jumps = long_jumps.ThumbLongJumps(shadow)
        jumps.redirect(function)
        calls = [node for node in function.with_role(*CALLS) if node.known_callee in self.plan.setjmp]
        stack_pointer.ThumbStackPointer(shadow, self.plan, self.program.vector_table.start).protect(
            function, bool(calls)
        )
        if function.is_handler:
            exceptions.dispatch(function, self._runtime.additions.aliases, self._core, self._leave)
            if self._vtor is not None:
                moved_vectors.look_up(function, self.program.vector_table.start, self._vtor, self._leave)
        else:
            self.counts["shadowed_functions"] += shadow_stack.protect_returns(
                function, shadow, bool(calls) or function in self._sharing
            )
        shadow.check_finished_frames(function)
        jumps.leave_cookies(function, calls, self.sites)
