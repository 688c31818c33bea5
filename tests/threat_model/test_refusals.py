"""The rows under "What is refused" that no test of a pass or of the lifter has."""

import pytest

import casehard
from tests.support.parts import firmware, hardened
from tests.support.programs import functions

pytestmark = pytest.mark.toolchain

_JUMPS = functions(
    save="mov r2, sp; stm r0, {r2, r4-r11, lr}; movs r0, #0; bx lr",
    jump="ldm r0, {r2, r4-r11, lr}; mov sp, r2; movs r0, #1; bx lr",
)
_SAVE = "ldr r0, =variable; bl save; "
_JUMP = "cbnz r0, 1f; ldr r0, =variable; bl jump; 1:"
_CASES = {
    "TrustZone": ("ldr r0, =variable; ldr r0, [r0]; .short 0x4784", "", "TrustZone"),  # blxns r0
    "a new sp": ("bl move", functions(move="ldr r0, =0x20003000; msr msp, r0; bx lr"), "gives sp a new value"),
    "setjmp below alloca": (
        f"mov r4, sp; ldr r0, =variable; ldr r0, [r0]; sub sp, sp, r0; {_SAVE}{_JUMP} mov sp, r4",
        _JUMPS,
        "frame whose size is not fixed",
    ),
    "16 calls of setjmp": (16 * _SAVE + _JUMP, _JUMPS, "more than 15 places"),
}


@pytest.mark.parametrize(("main", "more", "reason"), _CASES.values(), ids=_CASES)
def test_it_is_refused_by_name(tmp_path, main, more, reason):
    with pytest.raises(casehard.RefusalError, match=reason):
        hardened(firmware(tmp_path, main, more=more), arch="armv8m")


def test_15_calls_of_setjmp_are_not(tmp_path):
    assert hardened(firmware(tmp_path, 15 * _SAVE + _JUMP, more=_JUMPS))[1].verification.passed
