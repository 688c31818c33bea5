"""Assembled instructions, with the name, flow and traits that each must have."""

import subprocess

import pytest

from casehard.isa import summary as trait
from casehard.isa.a32.summary import A32, T32
from casehard.isa.a64.summary import A64
from casehard.isa.instruction import Flow
from casehard.isa.thumb.summary import THUMB

ADDRESS = 0x1000
ASSEMBLERS = {
    "thumb": ("arm-none-eabi", ".syntax unified; .thumb; .arch armv8.1-m.main; .arch_extension mve.fp;"
              ".arch_extension pacbti; .arch_extension fp.dp"),
    "a32": ("arm-none-eabi", ".syntax unified; .arm; .arch armv7ve; .fpu neon-vfpv4"),
    "t32": ("arm-none-eabi", ".syntax unified; .thumb; .arch armv7ve; .fpu neon-vfpv4"),
    "a64": ("aarch64-linux-gnu", ".arch armv8.8-a+memtag"),
}  # fmt: skip
EXCEPTION_RETURN = "INDIRECT_JUMP RETURNS PRIVILEGED CHANGES_MODE"
PROTECTS = "PRIVILEGED CHANGES_MODE SETS_PROTECTION"

# Each row is `source | name | flow, traits and "conditional"`. The flow is NEXT unless it is given.
ALL_32_BIT = """
bx ip | bx | INDIRECT_JUMP
bx lr | bx | INDIRECT_JUMP VIA_LINK RETURNS
blx r10 | blx | INDIRECT_CALL SETS_LINK
blx lr | blx | INDIRECT_CALL SETS_LINK VIA_LINK
mov pc, r1 | mov | INDIRECT_JUMP
mov pc, lr | mov | INDIRECT_JUMP VIA_LINK RETURNS
add pc, r0 | add | INDIRECT_JUMP
pop {pc} | pop | INDIRECT_JUMP RETURNS
pop {r4, r8, pc} | pop | INDIRECT_JUMP RETURNS LOADS
pop {r4, r8} | pop | LOADS
pop {r4, lr} | pop | LOADS SETS_LINK
ldr pc, [sp], #8 | ldr | INDIRECT_JUMP RETURNS
ldr pc, [r0] | ldr | INDIRECT_JUMP READS
ldmdb r0, {r1, pc} | ldmdb | INDIRECT_JUMP READS
ldm r0, {r1, r2} | ldm | READS
svc #1 | svc | SYSTEM_CALL
bkpt #0 | bkpt | TRAP
udf #249 | udf | TRAP
udf #254 | udf | TRAP
b . | b | JUMP
bls . | b | BRANCH conditional
blt . | b | BRANCH conditional
bl . | bl | CALL SETS_LINK
mov r0, r9 | mov | MOVES
mov r8, r8 | mov |
movs r0, #1 | mov |
mov r0, pc | mov |
mov lr, r0 | mov | MOVES SETS_LINK
mov sp, r7 | mov | MOVES PIVOTS
add sp, r1 | add | PIVOTS
add sp, #8 | add |
sub sp, #0x400 | sub |
adr r0, . | adr |
mls r0, r1, r2, r3 | mls |
umull r0, lr, r2, r3 | umull | SETS_LINK
cmp lr, #1 | cmp |
ldr sp, [r0] | ldr | READS PIVOTS
ldr r0, [sp, #4] | ldr | LOADS
ldr r0, [pc, #4] | ldr |
ldr r0, [lr], #4 | ldr | READS SETS_LINK
ldrd r0, r1, [r2] | ldrd | READS
str lr, [r1] | str | STORES WRITES
str r0, [sp] | str | STORES
strex lr, r0, [r1] | strex | STORES WRITES SETS_LINK
stm r0!, {r1, r2} | stm | STORES WRITES
push {r4, lr} | push | STORES
vpush {d8} | vpush | STORES
vpop {d8} | vpop |
vstr d0, [r0] | vstr | STORES WRITES
vadd.f32 s0, s1, s2 | vadd |
vmov r0, lr, d0 | vmov | SETS_LINK
vmrs r0, fpscr | vmrs |
cpsid i | cpsid | PRIVILEGED CHANGES_MODE
mrs r0, apsr | mrs |
msr apsr_nzcvq, r0 | msr |
mcr p7, #0, r0, c1, c0, #0 | mcr |
stc p1, c0, [r0, #4] | stc | STORES WRITES
ldc p1, c0, [r0], #4 | ldc | READS
"""
BOTH_THUMBS = """
ldr.w pc, [sp], #4 | ldr | INDIRECT_JUMP RETURNS
tbb [pc, r0] | tbb | TABLE
tbh [r1, r0, lsl #1] | tbh | TABLE READS
cbz r0, .+8 | cbz | BRANCH conditional
adds r0, r1, #0 | add | MOVES
"""
A_PROFILE = f"""
subs pc, lr, #4 | sub | {EXCEPTION_RETURN} VIA_LINK
eret | eret | {EXCEPTION_RETURN}
rfeia sp! | rfeia | {EXCEPTION_RETURN}
rfedb r0 | rfedb | {EXCEPTION_RETURN} READS
srsdb sp!, #19 | srsdb | STORES PRIVILEGED
bxj r0 | bxj | INDIRECT_JUMP
blx .+16 | blx | CALL SETS_LINK
smc #0 | smc | SYSTEM_CALL PRIVILEGED
hvc #0 | hvc | SYSTEM_CALL PRIVILEGED
cps #19 | cps | PRIVILEGED CHANGES_MODE
msr cpsr_c, r0 | msr | PRIVILEGED CHANGES_MODE
msr spsr_f, r0 | msr | PRIVILEGED CHANGES_MODE
mrs r0, spsr | mrs | PRIVILEGED
vmsr fpexc, r0 | vmsr | PRIVILEGED CHANGES_MODE
mcr p15, 0, r0, c1, c0, 0 | mcr | {PROTECTS}
mcr p15, 0, r0, c2, c0, 2 | mcr | {PROTECTS}
mcr p15, 0, r0, c3, c0, 0 | mcr | {PROTECTS}
mcr p15, 0, r0, c6, c1, 4 | mcr | {PROTECTS}
mcrr p15, 1, r0, r1, c2 | mcrr | {PROTECTS}
mcr p15, 0, r0, c6, c0, 0 | mcr | PRIVILEGED CHANGES_MODE
mcr p15, 0, r0, c12, c0, 0 | mcr | PRIVILEGED CHANGES_MODE
mcr p15, 0, r0, c8, c7, 0 | mcr | PRIVILEGED
mcr p15, 0, r0, c13, c0, 2 | mcr |
mrc p15, 0, r0, c13, c0, 3 | mrc |
mrc p15, 0, lr, c1, c0, 0 | mrc | PRIVILEGED SETS_LINK
vld1.8 {{d0[1]}}, [r0] | vld1 | READS
vst1.8 {{d0}}, [sp], r1 | vst1 | STORES PIVOTS
"""
M_PROFILE = """
bxns lr | bxns | INDIRECT_JUMP VIA_LINK RETURNS
bxaut ip, lr, sp | bxaut | INDIRECT_JUMP VIA_LINK RETURNS
bxaut r0, r1, r2 | bxaut | INDIRECT_JUMP
bti | bti |
pac ip, lr, sp | pac |
pacbti ip, lr, sp | pacbti |
aut ip, lr, sp | aut |
csel lr, r1, r2, eq | csel | SETS_LINK
csinc r0, zr, zr, ne | csinc |
clrm {r0, lr, apsr} | clrm | SETS_LINK
lsll r0, r1, #3 | lsll |
asrl r2, r3, r4 | asrl |
uqshl r0, #1 | uqshl |
vlstm r0 | vlstm | STORES WRITES
vlldm sp | vlldm |
le lr, .-8 | le | BRANCH SETS_LINK conditional
mrs r0, control | mrs | PRIVILEGED
mrs r0, control_ns | mrs | PRIVILEGED
msr xpsr_nzcvq, r0 | msr |
msr basepri, r0 | msr | PRIVILEGED
msr basepri_max, r0 | msr | PRIVILEGED
msr primask, r0 | msr | PRIVILEGED CHANGES_MODE
msr msp, r0 | msr | PRIVILEGED CHANGES_MODE PIVOTS
msr psp, r0 | msr | PRIVILEGED CHANGES_MODE PIVOTS
msr msp_ns, r0 | msr | PRIVILEGED CHANGES_MODE
.inst.w 0xf3808820 | msr | PRIVILEGED CHANGES_MODE
"""
A32_ONLY = f"""
popeq {{r4, pc}} | pop | INDIRECT_JUMP RETURNS LOADS conditional
movs pc, lr | mov | {EXCEPTION_RETURN} VIA_LINK
ldm sp!, {{r0, pc}}^ | ldm | {EXCEPTION_RETURN} LOADS
stm r0, {{sp, lr}}^ | stm | STORES WRITES PRIVILEGED
ldm r0, {{r4, sp, pc}} | ldm | INDIRECT_JUMP READS PIVOTS
ldrls pc, [pc, r0, lsl #2] | ldr | INDIRECT_JUMP conditional
addls pc, pc, r0, lsl #2 | add | INDIRECT_JUMP conditional
eor pc, r0, r1 | eor | INDIRECT_JUMP
ldr r0, [sp], r1 | ldr | LOADS PIVOTS
ldr r0, [sp], #-4 | ldr | LOADS
str pc, [r0] | str | STORES WRITES
blls . | bl | CALL SETS_LINK conditional
svcne #0 | svc | SYSTEM_CALL conditional
teq r0, r1 | teq |
teqeq r0, r1 | teq | conditional
movsvs r0, #1 | mov | conditional
mulsls r0, r1, r2 | mul | conditional
vaddge.f32 s0, s1, s2 | vadd | conditional
swp r0, r1, [r2] | swp | READS WRITES STORES
.inst 0xe1000070 | hlt | TRAP
.inst 0xe7ffdefe | udf | TRAP
"""
A64_ROWS = f"""
ret | ret | INDIRECT_JUMP VIA_LINK RETURNS
ret x1 | ret | INDIRECT_JUMP RETURNS
retaa | retaa | INDIRECT_JUMP VIA_LINK RETURNS
br x16 | br | INDIRECT_JUMP
br x30 | br | INDIRECT_JUMP VIA_LINK RETURNS
brabz x1 | brabz | INDIRECT_JUMP
blr x30 | blr | INDIRECT_CALL SETS_LINK VIA_LINK
blraa x0, x1 | blraa | INDIRECT_CALL SETS_LINK
eret | eret | {EXCEPTION_RETURN}
eretab | eretab | {EXCEPTION_RETURN}
drps | drps | {EXCEPTION_RETURN}
svc #0 | svc | SYSTEM_CALL
smc #0 | smc | SYSTEM_CALL PRIVILEGED
hvc #0 | hvc | SYSTEM_CALL PRIVILEGED
brk #0 | brk | TRAP
hlt #0 | hlt | TRAP
udf #0 | udf | TRAP
b . | b | JUMP
b.al . | b | JUMP
b.ne . | b | BRANCH conditional
tbz x30, #40, . | tbz | BRANCH conditional
bl . | bl | CALL SETS_LINK
bti c | bti |
paciasp | paciasp |
autiasp | autiasp |
adds x0, x1, x2 | add |
cmp x30, #1 | cmp |
mov w0, w1 | mov | MOVES
mov x0, #1 | mov |
mov x30, x1 | mov | MOVES SETS_LINK
mov sp, x29 | mov | MOVES PIVOTS
add sp, sp, #16 | add |
add sp, sp, x1 | add | PIVOTS
sub sp, x29, #16 | sub | PIVOTS
ldp x29, x30, [sp], #16 | ldp | LOADS SETS_LINK
ldr q0, [sp] | ldr |
ldr x30, . | ldr | SETS_LINK
ldr x0, [x30], #8 | ldr | READS SETS_LINK
ld1 {{v0.s}}[1], [x0] | ld1 | READS
ld1 {{v0.16b}}, [sp], x1 | ld1 | PIVOTS
prfm pldl1keep, [x0] | prfm |
stp x29, x30, [sp, #-16]! | stp | STORES
str x30, [x0] | str | STORES WRITES
stxr w30, x1, [x0] | stxr | STORES WRITES SETS_LINK
ldadd x30, x1, [x0] | ldadd | READS STORES WRITES
cas x0, x1, [x2] | cas | READS STORES WRITES
dc zva, x0 | dc | STORES WRITES
dc ivac, x0 | dc | PRIVILEGED
tlbi vmalle1 | tlbi | PRIVILEGED
mrs x0, currentel | mrs | PRIVILEGED
mrs x0, tpidrro_el0 | mrs |
msr tpidrro_el0, x0 | msr | PRIVILEGED CHANGES_MODE
msr tpidr_el0, x0 | msr |
msr nzcv, x0 | msr |
msr fpcr, x0 | msr |
msr daifset, #2 | msr | PRIVILEGED CHANGES_MODE
msr spsel, #1 | msr | PRIVILEGED CHANGES_MODE PIVOTS
msr vbar_el1, x0 | msr | PRIVILEGED CHANGES_MODE
msr apiakeylo_el1, x0 | msr | PRIVILEGED CHANGES_MODE
msr sctlr_el1, x0 | msr | {PROTECTS}
msr ttbr0_el2, x0 | msr | {PROTECTS}
msr vttbr_el2, x0 | msr | {PROTECTS}
msr tcr_el3, x0 | msr | {PROTECTS}
msr mair_el1, x0 | msr | {PROTECTS}
msr hcr_el2, x0 | msr | {PROTECTS}
msr scr_el3, x0 | msr | {PROTECTS}
msr s3_0_c6_c8_1, x0 | msr | {PROTECTS}
"""
TABLES = {
    THUMB: ALL_32_BIT + BOTH_THUMBS + M_PROFILE,
    T32: ALL_32_BIT + BOTH_THUMBS + A_PROFILE,
    A32: ALL_32_BIT + A_PROFILE + A32_ONLY,
    A64: A64_ROWS,
}
TRAITS = {name: bit for name, bit in vars(trait).items() if name.isupper() and isinstance(bit, int)}


def assemble(isa, lines, folder):
    tools, prelude = ASSEMBLERS[isa.name]
    (folder / "in.s").write_text("\n".join([prelude, *lines, ""]))
    subprocess.run([f"{tools}-as", "-W", "in.s", "-o", "out.o"], cwd=folder, check=True)
    subprocess.run([f"{tools}-objcopy", "-O", "binary", "-j", ".text", "out.o", "out.bin"], cwd=folder, check=True)
    return (folder / "out.bin").read_bytes()


def words_for(summary):
    flow = [] if summary.flow is Flow.NEXT else [summary.flow.name]
    traits = [name for name, bit in TRAITS.items() if summary.traits & bit]
    return {*flow, *traits, *(["conditional"] if summary.conditional else [])}


@pytest.mark.toolchain
@pytest.mark.parametrize("isa", TABLES, ids=lambda isa: isa.name)
def test_names_flows_and_traits(isa, tmp_path):
    rows = [[cell.strip() for cell in row.split("|")] for row in TABLES[isa].splitlines() if row]
    code = assemble(isa, [f".balign 4; {source}; .balign 4" for source, _, _ in rows], tmp_path)
    summaries = [isa.summarize(code[4 * index :]) for index in range(len(rows))]
    found = {
        row[0]: summary and (summary.name, words_for(summary)) for row, summary in zip(rows, summaries, strict=True)
    }
    assert found == {source: (name, set(words.split())) for source, name, words in rows}
    endings = {4 * index for index, summary in enumerate(summaries) if summary.flow in trait.INDIRECT}
    assert endings <= set(isa.endings(code))


IT_BLOCKS = [
    "it eq", "popeq {r4, pc}", "ittee lo", "addlo r0, r1, r2", "addslo.w r0, r1, r2", "vaddhs.f32 s0, s1, s2",
    "bxhs lr", "adds r0, r1, r2", "pop.w {r4, r8, pc}", "blx r10",
]  # fmt: skip
ARMV8_1_M = [
    "pacbti ip, lr, sp", "bti", "csel r0, r1, zr, lt", "csneg r0, r1, r2, eq", "clrm {r0, r4, apsr}",
    "lsrl r2, r3, #0x20", "sqrshrl r0, r1, #0x30, r2", "msr psp_ns, r0", "it ne", "bxautne ip, lr, sp",
]  # fmt: skip


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("isa", "lines"),
    [
        (THUMB, IT_BLOCKS),
        (T32, IT_BLOCKS),
        (THUMB, ARMV8_1_M),
        (A32, ["popeq {r4, pc}", "ldr pc, [sp], #-4", "movs pc, lr", "blx r10"]),
        (A64, ["bti c", "paciasp", "autiasp", "brk #0", "ret"]),
    ],
)
def test_a_listing_reads_like_its_source(isa, lines, tmp_path):
    assert isa.listing(assemble(isa, lines, tmp_path), ADDRESS)[: len(lines)] == lines


@pytest.mark.parametrize("isa", [THUMB, T32], ids=lambda isa: isa.name)
def test_an_it_block_does_not_outlive_its_listing(isa):
    itttt_eq, pop = bytes.fromhex("01bf"), bytes.fromhex("10bd")
    assert isa.summarize(itttt_eq)[1:] == ("it", Flow.NEXT, 0, False, None, 4)
    assert isa.listing(itttt_eq + pop, 0) == ["itttt eq", "popeq {r4, pc}"]
    assert isa.listing(pop, 0) == ["pop {r4, pc}"]


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("isa", "source", "expected"),
    [
        *((isa, "bne.w .+0x3a8", "bne.w 0x13aa") for isa in (THUMB, T32)),
        *((isa, "cbz r0, .+8", "cbz r0, 0x100a") for isa in (THUMB, T32)),
        *((isa, "ldr r0, [pc, #8]", "ldr r0, 0x100c") for isa in (THUMB, T32)),
        *((isa, "add r0, pc, #8", "adr r0, 0x100c") for isa in (THUMB, T32)),
        *((isa, "ldrd r0, r1, [pc, #-8]", "ldrd r0, r1, 0xffc") for isa in (THUMB, T32)),
        (THUMB, "le lr, .-8", "le lr, 0xffa"),
        (THUMB, "wls lr, r0, .+10", "wls lr, r0, 0x100c"),
        (T32, ".inst.w 0xf000e802", "blx 0x1008"),
        (A32, "bl .-0x2000", "bl 0xfffff004"),
        (A32, "ldrne r0, [pc, #-4]", "ldrne r0, 0x1008"),
        (A32, "subeq r0, pc, #16", "adreq r0, 0xffc"),
        (A64, "tbz w0, #3, .-8", "tbz w0, #3, 0xffc"),
        (A64, "ldr x0, .+8", "ldr x0, 0x100c"),
        (A64, ".inst 0xb0000000", "adrp x0, 0x2000"),
    ],
)
def test_operands_relative_to_pc_are_listed_as_addresses(isa, source, expected, tmp_path):
    assert isa.listing(assemble(isa, ["nop", source], tmp_path), ADDRESS)[1] == expected
