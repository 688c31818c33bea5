"""Short functions to accept and to reject. `bad:` marks the instruction that the finding must name."""

import pytest

import casehard
from casehard.isa.thumb.assembler import Block
from casehard.isa.thumb.items import parse
from tests.support import manifest_of, patched

pytestmark = pytest.mark.toolchain

SAVE = "push {r4, lr}; add r4, sp, #DISTANCE; str.w lr, [r4, #4]"
RETURN = "pop {r4, lr}; add lr, sp, #DISTANCE; ldr pc, [lr, #-4]"
ABOVE_LIMIT = "ldr r1, =STACK; cmp r0, r1; blo violation_stack"

ACCEPTED = [
    "strt r0, [r1]; bx lr",
    "sub sp, sp, #8; str r0, [sp, #4]; add sp, sp, #8; bx lr",
    "ldr r1, =RAM; str r0, [r1, #8]; bx lr",
    "ldr r1, =0xe000e010; str r0, [r1]; bx lr",
    "ldrt r2, [r1]; strex r2, r0, [r1]; bx lr",
    "ldr r2, =0xe000e400; cmp r1, r2; blo out; ldr r2, =0xe000e4ff; cmp r1, r2; bhi out; strb r0, [r1]; out:; bx lr",
    f"{SAVE}; bl check_r3; {RETURN}",
    "b check_r3",
    "bic r0, r0, #3; msr control, r0; bx lr",
]
REJECTED = [
    ("unconfined-store", "bad:; str r0, [r1]; bx lr"),
    ("unconfined-store", "bad:; str r0, [sp]; bx lr"),
    ("unconfined-store", "sub sp, sp, #8; bad:; strd r0, r1, [sp, #4]; add sp, sp, #8; bx lr"),
    ("unconfined-store", "ldr r1, =SHADOW; bad:; str r0, [r1]; bx lr"),
    ("unconfined-store", "ldr r1, =0xe000ed94; bad:; str r0, [r1]; bx lr"),
    ("unconfined-store", "ldr r1, =0xe000ed08; bad:; str r0, [r1]; bx lr"),
    ("unconfined-store", "ldr r1, =0xe000ed04; bad:; strd r0, r2, [r1]; bx lr"),
    ("unconfined-store", "ldr r1, =RAM; push {r1}; pop {r1}; bad:; str r0, [r1]; bx lr"),
    ("unconfined-store", "ldr r1, =RAM; svc #0; bad:; str r0, [r1]; bx lr"),
    ("unconfined-store", "ldr r1, =RAM; again:; bad:; stm r1!, {r0}; b again"),
    ("unconfined-store", f"{SAVE}; ldr r4, =RAM; bl check_r3; bad:; str r0, [r4]; {RETURN}"),
    ("unconfined-store", "ldr r2, =0xe000e400; cmp r1, r2; blo out; bad:; strb r0, [r1]; out:; bx lr"),
    ("unconfined-store", "ldrt r2, [r1]; bad:; strex r2, r0, [r3]; bx lr"),
    ("unconfined-store", "ldrt r1, [r1]; bad:; strex r2, r0, [r1]; bx lr"),
    ("unconfined-store", "push {r4, lr}; add r4, sp, #DISTANCE; mov r0, lr; bad:; str r0, [r4, #4]; udf #255"),
    ("shadow-misuse", "push {r4, lr}; add r4, sp, #DISTANCE; bad:; str.w r0, [r4, #4]; udf #255"),
    ("unprotected-return", "push {r4, lr}; bad:; pop {r4, pc}"),
    ("unprotected-return", f"{SAVE}; pop {{r4, lr}}; add lr, sp, #DISTANCE; bad:; ldr pc, [lr, #-8]"),
    ("unprotected-return", f"{SAVE}; add sp, sp, #8; bl check_r3; add lr, sp, #DISTANCE; bad:; ldr pc, [lr, #-4]"),
    ("unprotected-return", "mov lr, r0; bad:; b check_r3"),
    ("untrusted-sp", "sub sp, sp, #8; bad:; bx lr"),
    ("untrusted-sp", "bad:; add sp, sp, #8; udf #255"),
    ("untrusted-sp", f"{ABOVE_LIMIT}; bad:; mov sp, r0; udf #255"),
    (
        "untrusted-sp",
        f"{ABOVE_LIMIT}; sub r1, sp, #0x30000000; cmp r0, r1; bhi violation_stack; bad:; mov sp, r0; udf #255",
    ),
    ("stack-guard", "bad:; sub sp, sp, #2048; udf #255"),
    ("stack-guard", "sub sp, sp, #256; bad:; bl check_r3; udf #255"),
    ("unchecked-call", "bad:; bx r0"),
    ("unchecked-call", "bad:; ldr pc, [r0]"),
    ("unknown-code", "bad:; tbb [pc, r0]"),
    ("unknown-code", "cmp r0, #1; bhi out; adds r0, r0, r1; bad:; tbb [pc, r0]; out:; bx lr"),
    ("mode-change", "bad:; msr control, r0; bx lr"),
    ("mode-change", "bad:; msr psp, r0; bx lr"),
    ("undispatched-handler", "bad:; b leave"),
    ("setjmp-token", f"{SAVE}; movs r0, #102; str.w r0, [r4]; bad:; pop {{r4, lr}}; udf #255"),
    (
        "setjmp-token",
        "push {r4-r7}; add r4, sp, #DISTANCE; cbz r1, other; movs r0, #102; str.w r0, [r4, #8]; b both; other:;"
        "movs r0, #106; str.w r0, [r4]; both:; movs r0, #0; str.w r0, [r4]; bad:; pop {r4-r7}; bx lr",
    ),
]


def verify_snippet(hardened, folder, snippet):
    """Puts the snippet over an image's largest function. Gives the findings, and the address of `bad`."""
    path = hardened("idioms", "m3")[1]
    manifest = manifest_of(path)
    memory, start = manifest.memory, max(manifest.functions, key=lambda span: span.size).start
    values = {"DISTANCE": memory.shadow_distance, "STACK": memory.stack.start, "SHADOW": memory.shadow.start}
    for name, value in (values | {"RAM": memory.ram[0].start}).items():
        snippet = snippet.replace(name, str(value))
    block = Block(parse(snippet.replace(";", "\n")), start % 4)
    code = block.encode(start, {routine.name: routine.address for routine in manifest.routines})
    marked = next((start + offset for label, offset in block.labels.items() if "bad" in str(label)), None)
    findings = casehard.verify(patched(path, folder / "snippet.elf", {start: code})).findings
    return {
        (finding.rule, finding.address) for finding in findings if start <= finding.address < start + len(code)
    }, marked


@pytest.mark.parametrize("snippet", ACCEPTED)
def test_accepted(hardened, tmp_path, snippet):
    assert verify_snippet(hardened, tmp_path, snippet)[0] == set()


@pytest.mark.parametrize(("rule", "snippet"), REJECTED)
def test_rejected(hardened, tmp_path, rule, snippet):
    findings, marked = verify_snippet(hardened, tmp_path, snippet)
    assert (rule, marked) in findings
