"""An ARMv6-M image must hold only that core's instructions, before the passes as well as after."""

from __future__ import annotations

from casehard.image.arm_attributes import is_baseline
from casehard.isa.thumb.core import exists_in_armv6m
from casehard.model.errors import RefusalError
from casehard.model.settings import Setting
from casehard.rewriter.program import Patch, Program


def require_armv6m(program: Program) -> None:
    attributes = program.image.section(".ARM.attributes")
    baseline = attributes is not None and is_baseline(attributes.data)
    for function in program.moved_functions():
        for node in function.nodes:
            if node.instruction is None or exists_in_armv6m(node.instruction, baseline):
                continue
            reason = f"ARMv6-M has no instruction {node.instruction.code.hex(' ')} ({node.instruction.name})"
            refusal = RefusalError(
                node.address, reason, "name the part's architecture with --arch", Setting("target.arch", "armv7m", True)
            )
            if not function.certain:  # data that looked like code
                function.disable(Patch("b violation_call"))
            elif not program.excuse(function, refusal):
                raise refusal
            break
