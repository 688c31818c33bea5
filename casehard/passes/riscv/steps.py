"""The steps for RISC-V: which patches each function gets, in order, and how the result is linked."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial

from casehard.isa.instruction import EncodingError
from casehard.isa.riscv.registers import T0, T1, T2
from casehard.model.errors import RefusalError
from casehard.model.options import CFI, Options
from casehard.model.ranges import Range, common, merged
from casehard.passes.likely_targets import LikelyTargets, table_stub_name
from casehard.passes.no_return import drop_traps_behind_calls
from casehard.passes.privileged import argument_checks
from casehard.passes.riscv import cfi, csrs, long_jumps, stack_pointer, store_checks
from casehard.passes.riscv.return_in_register import choose_holders
from casehard.passes.riscv.shadow_stack import Shadow, protect_returns
from casehard.passes.riscv.stack_guard import Guard
from casehard.passes.riscv.tasks import Switches
from casehard.passes.routines.riscv import Runtime
from casehard.passes.steps import Linked, Steps, no_label_left
from casehard.planning.plan import Plan
from casehard.planning.riscv.conflicts import refuse_closed
from casehard.planning.riscv.left_out import check_left_out
from casehard.planning.switches import TaskSwitch
from casehard.rewriter.output import build_image
from casehard.rewriter.program import Function, Node, Role
from casehard.rewriter.riscv.lift import RiscVProgram
from casehard.rewriter.riscv.link import Linker, Pins, is_far, plan_pins
from casehard.runtime.riscv import label_bytes
from casehard.runtime.riscv.records import Header


def _store_checks(program: RiscVProgram, plan: Plan) -> store_checks.StoreChecks:
    """Returns the inline checks, whose fast path goes to the window that holds most of the variables."""
    target, writable = plan.target, plan.isolation.writable
    used = merged([*target.statics, plan.memory.stack])
    in_ram = [span for span in writable if any(map(span.overlaps, target.ram))]
    fast = max(in_ram, key=lambda window: (sum(span.size for span in common(target.statics, [window])), window.size))
    inside = common(used, [fast]) or [fast]
    return store_checks.StoreChecks(program.frames, writable, fast, Range(inside[0].start, inside[-1].end))


class RiscVSteps(Steps):
    program: RiscVProgram

    def __init__(self, program: RiscVProgram, plan: Plan, options: Options) -> None:
        super().__init__(program, plan, options)
        # Where the core itself goes, and what that has to lead to.
        self._forced: dict[int, Hashable] = {program.image.entry: "boot" if plan.memory.records else "firmware_reset"}
        if not plan.memory.records:
            self._forced |= {address: ("handler", address) for address in program.handlers}
        self._is_far = is_far(program, plan.target.spare_flash)
        self._checks_calls = CFI in options.passes or bool(
            plan_pins(program, self._forced, options.reclaim, False, self._is_far).looked_up
        )
        self._runtime, self._likely = Runtime(program, plan, options.on_violation), LikelyTargets(program)
        self._shadow = Shadow(plan.memory, program.frames, confined=bool(plan.pmp))
        self._checks = _store_checks(program, plan) if plan.checks else None
        # Inline checks need the temporaries more.
        self._holders = choose_holders(program, plan.setjmp) if plan.shadow and not plan.checks else {}

    def patch(self) -> None:
        program, plan = self.program, self.plan
        if not self._is_far:
            self.narrow_targets(program.frames)
        self.patch_each(self._patch_function)
        if plan.shadow:
            drop_traps_behind_calls(program)
        self._runtime.add_boot(self.sites)
        ram, uses = plan.memory.open_ram(plan.isolation.writable), 1 << T0 | 1 << T1 | 1 << T2
        checks = argument_checks(program, self.options.privileged, ram, "jal t0, {}".format, uses)
        self._runtime.add_argument_checks(checks)

    def link(self) -> Linked:
        """Links with pins if some label is left for them, and otherwise looks every function up."""
        program, labelled = self.program, self._checks_calls
        far = self._is_far or (labelled and is_far(program, self.plan.target.spare_flash))  # the patches count now
        try:
            for pinning in (True, False):
                pins = plan_pins(program, self._forced, self.options.reclaim, labelled, far, pinning)
                if linked := self._link_with_label(pins):
                    return linked
        except EncodingError as error:
            reason = f"the code and the spare flash lie too far apart: {error}"
            raise RefusalError(program.image.entry, reason, "name nearer flash with --spare-flash") from error
        raise no_label_left(program.image.entry)

    def _link_with_label(self, pins: Pins) -> Linked | None:
        """Links, and then chooses as the label a halfword that the new code leaves unused. None if there is none."""
        program, runtime, enforced = self.program, self._runtime, CFI in self.options.passes
        runtime.add_call_check(pins, 1, enforced)
        linker = Linker(program, pins, runtime.items)
        linker.place(self.plan.target.spare_flash)

        def linked_with(label: bytes) -> Linked:
            layout = linker.layout(runtime.aliases, label, program.reclaimable if self.options.reclaim else [])
            return Linked(build_image(program, layout), layout, pins.functions, runtime.hints(layout.symbols))

        first = linked_with(label_bytes(0) if self._checks_calls else b"")
        if not self._checks_calls or not pins.functions:
            return first
        window, wanted = runtime.window_of(pins), {address - 2 for address in pins.functions}
        for label in cfi.unused_labels(first.image, window):
            runtime.add_call_check(pins, label, enforced)
            linker.renew("check")
            linked = linked_with(label_bytes(label))
            found = linked.image.occurrences(label_bytes(label)[2:])
            if {at for at in found if at + 2 in window and at % 2 == 0} == wanted:
                return linked
        return None

    def _patch_function(self, function: Function) -> None:
        program, plan, memory = self.program, self.plan, self.plan.memory
        check_left_out(program, function, plan)
        if function.stays:
            return
        if plan.switch(TaskSwitch) and memory.records:
            Switches(self._shadow, memory.records.start + self._shadow.width * Header.MSCRATCH).follow(function)
        if memory.records:
            csrs.restrict_csrs(function, memory.records, self._shadow.width, bool(plan.pmp))
            if function.is_handler:
                csrs.dispatch(function, program.core.xlen)
        shadowed = self._shadow_stack(function) if plan.shadow else {}
        if memory.guard:
            Guard(memory.guard, program.frames, faults=bool(plan.pmp)).protect(function, shadowed)
        if function.trusted_as and plan.pmp:
            csrs.unconfine_stores(function)
        elif memory.guard and not function.trusted_as:
            refuse_closed(function, program, program.frames, memory, plan.isolation.writable)
            confined = self._checks.harden(function) if self._checks else sum(1 for _ in function.stores())
            self.counts["hardened_stores"] += confined
        if self._checks_calls:
            self.counts["checked_calls"] += cfi.check_calls(
                function, program.frames, partial(self._check_for, function)
            )
        else:
            cfi.stop_null_calls(function)

    def _check_for(self, function: Function, call: Node) -> str:
        """Returns the routine that checks this call: a stub that tries the likely targets first, if it has any."""
        if call.table_entries:
            self._runtime.add_stub(name := table_stub_name(call.table_entries), cfi.table_listing(call.table_entries))
            return name
        is_plain = call.role is Role.INDIRECT_CALL and call.instruction and not call.instruction.imm
        if self._is_far or not is_plain or not (targets := self._likely.of(function, call)):
            return "check"
        name = "_".join(["shortcut", *(f"{target:x}" for target in targets)])
        self._runtime.add_stub(name, cfi.shortcut_listing(targets))
        return name

    def _shadow_stack(self, function: Function) -> dict[Node, int]:
        """Protects the function's returns, and the sp through which their shadow slots are found."""
        shadow, jumps = self._shadow, long_jumps.RiscVLongJumps(self._shadow)
        jumps.redirect(function)
        calls = [node for node in function.with_role(Role.CALL) if node.callee in self.plan.setjmp]
        stack_pointer.RiscVStackPointer(shadow, self.plan, bool(self.program.handlers)).protect(function, bool(calls))
        shadowed: dict[Node, int] = {}
        if not function.is_handler:
            shadowed = protect_returns(function, shadow, bool(calls), self._holders.get(function))
        self.counts["shadowed_functions"] += bool(shadowed)
        shadow.check_finished_frames(function)
        jumps.leave_cookies(function, calls, self.sites)
        return shadowed
