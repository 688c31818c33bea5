"""Every RISC-V encoding that casehard knows, as `bits | syntax`.

A line in brackets names the extensions that the lines below it need, and rv32 or rv64 where only one
has them. A letter in the bits is a field, and a dash is a bit that cores ignore. `<x:codec>` reads
field x through a codec of `operands`, `<x+y:codec>` puts field y in front of it, and `<x=...>` is an
operand that the encoding implies. The first line that matches wins.

Integer destinations are d and h, and integer sources n and m. The floating-point destination is f,
and the sources are s, t and u; for the mask registers, they are e and g. A compressed instruction is
written as the one that it expands to.
"""

from __future__ import annotations

from collections.abc import Iterator

_COMPRESSED = """
[zca]
000 00000000 000 00 | unimp
000 iiiiiiii ddd 00 | addi <d:popular>, <n=sp>, <i:in_frame>
010 iii nnn ii ddd 00 | lw <d:popular>, <i:word>(<n:popular>)
110 iii nnn ii mmm 00 | sw <m:popular>, <i:word>(<n:popular>)
000 i ddddd iiiii 01 | addi <d>, <n=d>, <i:small>
010 i ddddd iiiii 01 | addi <d>, <n=zero>, <i:small>
011 i 00010 iiiii 01 | addi <d=sp>, <n=sp>, <i:frame>
011 i ddddd iiiii 01 | lui <d:not_sp>, <i:small_upper>
100 i 10 ddd iiiii 01 | andi <d:popular>, <n=d>, <i:small>
100011 ddd 00 mmm 01 | sub <d:popular>, <n=d>, <m:popular>
100011 ddd 01 mmm 01 | xor <d:popular>, <n=d>, <m:popular>
100011 ddd 10 mmm 01 | or <d:popular>, <n=d>, <m:popular>
100011 ddd 11 mmm 01 | and <d:popular>, <n=d>, <m:popular>
101 iiiiiiiiiii 01 | jal <d=zero>, <i:near_jump>
110 iii nnn iiiii 01 | beq <n:popular>, <m=zero>, <i:near_branch>
111 iii nnn iiiii 01 | bne <n:popular>, <m=zero>, <i:near_branch>
010 i ddddd iiiii 10 | lw <d:nonzero>, <i:load_word>(<n=sp>)
110 iiiiii mmmmm 10 | sw <m>, <i:store_word>(<n=sp>)
1000 nnnnn 00000 10 | jalr <d=zero>, <i=0>(<n:nonzero>)
1000 ddddd mmmmm 10 | add <d>, <n=zero>, <m:nonzero>
1001 00000 00000 10 | ebreak
1001 nnnnn 00000 10 | jalr <d=ra>, <i=0>(<n:nonzero>)
1001 ddddd mmmmm 10 | add <d>, <n=d>, <m:nonzero>
[zca rv32]
001 iiiiiiiiiii 01 | jal <d=ra>, <i:near_jump>
100 0 00 ddd iiiii 01 | srli <d:popular>, <n=d>, <i:shift>
100 0 01 ddd iiiii 01 | srai <d:popular>, <n=d>, <i:shift>
000 0 ddddd iiiii 10 | slli <d>, <n=d>, <i:shift>
[zca rv64]
011 iii nnn ii ddd 00 | ld <d:popular>, <i:double>(<n:popular>)
111 iii nnn ii mmm 00 | sd <m:popular>, <i:double>(<n:popular>)
001 i ddddd iiiii 01 | addiw <d:nonzero>, <n=d>, <i:small>
100 i 00 ddd iiiii 01 | srli <d:popular>, <n=d>, <i:shift>
100 i 01 ddd iiiii 01 | srai <d:popular>, <n=d>, <i:shift>
100111 ddd 00 mmm 01 | subw <d:popular>, <n=d>, <m:popular>
100111 ddd 01 mmm 01 | addw <d:popular>, <n=d>, <m:popular>
000 i ddddd iiiii 10 | slli <d>, <n=d>, <i:shift>
011 i ddddd iiiii 10 | ld <d:nonzero>, <i:load_double>(<n=sp>)
111 iiiiii mmmmm 10 | sd <m>, <i:store_double>(<n=sp>)
[zcb]
100000 nnn ii ddd 00 | lbu <d:popular>, <i:byte>(<n:popular>)
100001 nnn 0i ddd 00 | lhu <d:popular>, <i:half>(<n:popular>)
100001 nnn 1i ddd 00 | lh <d:popular>, <i:half>(<n:popular>)
100010 nnn ii mmm 00 | sb <m:popular>, <i:byte>(<n:popular>)
100011 nnn 0i mmm 00 | sh <m:popular>, <i:half>(<n:popular>)
100111 ddd 11 000 01 | andi <d:popular>, <n=d>, <i=255>
100111 ddd 11 101 01 | xori <d:popular>, <n=d>, <i=-1>
[zcb zbb]
100111 ddd 11 001 01 | sext.b <d:popular>, <n=d>
100111 ddd 11 010 01 | zext.h <d:popular>, <n=d>
100111 ddd 11 011 01 | sext.h <d:popular>, <n=d>
[zcb zba rv64]
100111 ddd 11 100 01 | add.uw <d:popular>, <n=d>, <m=zero>
[zcb m]
100111 ddd 10 mmm 01 | mul <d:popular>, <n=d>, <m:popular>
[zcmp rv32]
101 11000 rrrr ii 10 | cm.push <r:list>, <i+r:push32>
101 11010 rrrr ii 10 | cm.pop <r:list>, <i+r:pop32>
101 11100 rrrr ii 10 | cm.popretz <r:list>, <i+r:pop32>
101 11110 rrrr ii 10 | cm.popret <r:list>, <i+r:pop32>
[zcmp rv64]
101 11000 rrrr ii 10 | cm.push <r:list>, <i+r:push64>
101 11010 rrrr ii 10 | cm.pop <r:list>, <i+r:pop64>
101 11100 rrrr ii 10 | cm.popretz <r:list>, <i+r:pop64>
101 11110 rrrr ii 10 | cm.popret <r:list>, <i+r:pop64>
[zcmp]
101 011 ddd 01 hhh 10 | cm.mvsa01 <d:saved>, <h:saved>
101 011 nnn 11 mmm 10 | cm.mva01s <n:saved>, <m:saved>
[zcmt]
101 000 000iiiii 10 | cm.jt <i:number>
101 000 iiiiiiii 10 | cm.jalt <i:call_index>
[zcf rv32]
011 iii nnn ii fff 00 | flw <f:popular_float>, <i:word>(<n:popular>)
111 iii nnn ii ttt 00 | fsw <t:popular_float>, <i:word>(<n:popular>)
011 i fffff iiiii 10 | flw <f>, <i:load_word>(<n=sp>)
111 iiiiii ttttt 10 | fsw <t>, <i:store_word>(<n=sp>)
[zcd]
001 iii nnn ii fff 00 | fld <f:popular_float>, <i:double>(<n:popular>)
101 iii nnn ii ttt 00 | fsd <t:popular_float>, <i:double>(<n:popular>)
001 i fffff iiiii 10 | fld <f>, <i:load_double>(<n=sp>)
101 iiiiii ttttt 10 | fsd <t>, <i:store_double>(<n=sp>)
"""

_WIDE = """
[i]
iiiiiiiiiiiiiiiiiiii ddddd 0110111 | lui <d>, <i:upper>
iiiiiiiiiiiiiiiiiiii ddddd 0010111 | auipc <d>, <i:upper>
iiiiiiiiiiiiiiiiiiii ddddd 1101111 | jal <d>, <i:jump>
iiiiiiiiiiii nnnnn 000 ddddd 1100111 | jalr <d>, <i>(<n>)
1000 0011 0011 ----- 000 ----- 0001111 | fence.tso
---- pppp qqqq ----- 000 ----- 0001111 | fence <p:fence>, <q:fence>
000000000000 00000 000 00000 1110011 | ecall
000000000001 00000 000 00000 1110011 | ebreak
110000000000 00000 001 00000 1110011 | unimp
[zifencei]
------------ ----- 001 ----- 0001111 | fence.i
[zicsr]
cccccccccccc nnnnn 001 ddddd 1110011 | csrrw <d>, <c:csr>, <n>
cccccccccccc nnnnn 010 ddddd 1110011 | csrrs <d>, <c:csr>, <n>
cccccccccccc nnnnn 011 ddddd 1110011 | csrrc <d>, <c:csr>, <n>
cccccccccccc iiiii 101 ddddd 1110011 | csrrwi <d>, <c:csr>, <i:number>
cccccccccccc iiiii 110 ddddd 1110011 | csrrsi <d>, <c:csr>, <i:number>
cccccccccccc iiiii 111 ddddd 1110011 | csrrci <d>, <c:csr>, <i:number>
[zbb]
011000000000 nnnnn 001 ddddd 0010011 | clz <d>, <n>
011000000001 nnnnn 001 ddddd 0010011 | ctz <d>, <n>
011000000010 nnnnn 001 ddddd 0010011 | cpop <d>, <n>
011000000100 nnnnn 001 ddddd 0010011 | sext.b <d>, <n>
011000000101 nnnnn 001 ddddd 0010011 | sext.h <d>, <n>
001010000111 nnnnn 101 ddddd 0010011 | orc.b <d>, <n>
[zbb rv32]
011010011000 nnnnn 101 ddddd 0010011 | rev8 <d>, <n>
000010000000 nnnnn 100 ddddd 0110011 | zext.h <d>, <n>
[zbb rv64]
011010111000 nnnnn 101 ddddd 0010011 | rev8 <d>, <n>
000010000000 nnnnn 100 ddddd 0111011 | zext.h <d>, <n>
011000000000 nnnnn 001 ddddd 0011011 | clzw <d>, <n>
011000000001 nnnnn 001 ddddd 0011011 | ctzw <d>, <n>
011000000010 nnnnn 001 ddddd 0011011 | cpopw <d>, <n>
0110000 iiiii nnnnn 101 ddddd 0011011 | roriw <d>, <n>, <i:shift>
[i rv64]
iiiiiiiiiiii nnnnn 000 ddddd 0011011 | addiw <d>, <n>, <i>
0000000 iiiii nnnnn 001 ddddd 0011011 | slliw <d>, <n>, <i:shift>
0000000 iiiii nnnnn 101 ddddd 0011011 | srliw <d>, <n>, <i:shift>
0100000 iiiii nnnnn 101 ddddd 0011011 | sraiw <d>, <n>, <i:shift>
iiiiiiiiiiii nnnnn 110 ddddd 0000011 | lwu <d>, <i>(<n>)
iiiiiiiiiiii nnnnn 011 ddddd 0000011 | ld <d>, <i>(<n>)
iiiiiii mmmmm nnnnn 011 iiiii 0100011 | sd <m>, <i>(<n>)
[zba rv64]
000010 iiiiii nnnnn 001 ddddd 0011011 | slli.uw <d>, <n>, <i:shift>
[xecr rv32]
iiiiiiiiiiiiiiiiiiii 0eeee 0101011 | ecr.lui <e:ecr>, <i:upper>
iiiiiiiiiiii 0gggg 000 0eeee 0001011 | ecr.addi <e:ecr>, <g:ecr>, <i>
iiiiiiiiiiii nnnnn 010 0eeee 0001011 | ecr.lw <e:ecr>, <i>(<n>)
iiiiiii 0gggg nnnnn 110 iiiii 0001011 | ecr.sw <g:ecr>, <i>(<n>)
000000000000 00000 111 00000 0001011 | ecr.enter
[zicbom]
000000000000 nnnnn 010 00000 0001111 | cbo.inval (<n>)
000000000001 nnnnn 010 00000 0001111 | cbo.clean (<n>)
000000000010 nnnnn 010 00000 0001111 | cbo.flush (<n>)
[zicboz]
000000000100 nnnnn 010 00000 0001111 | cbo.zero (<n>)
[f]
iiiiiiiiiiii nnnnn 010 fffff 0000111 | flw <f>, <i>(<n>)
iiiiiii ttttt nnnnn 010 iiiii 0100111 | fsw <t>, <i>(<n>)
1110000 00000 sssss 000 ddddd 1010011 | fmv.x.w <d>, <s>
1111000 00000 nnnnn 000 fffff 1010011 | fmv.w.x <f>, <n>
[d]
iiiiiiiiiiii nnnnn 011 fffff 0000111 | fld <f>, <i>(<n>)
iiiiiii ttttt nnnnn 011 iiiii 0100111 | fsd <t>, <i>(<n>)
0100000 00001 sssss rrr fffff 1010011 | fcvt.s.d <f>, <s><r:rounding>
0100001 00000 sssss rrr fffff 1010011 | fcvt.d.s <f>, <s><r:exact>
[d rv64]
1110001 00000 sssss 000 ddddd 1010011 | fmv.x.d <d>, <s>
1111001 00000 nnnnn 000 fffff 1010011 | fmv.d.x <f>, <n>
[privileged]
000100000010 00000 000 00000 1110011 | sret
001100000010 00000 000 00000 1110011 | mret
000100000101 00000 000 00000 1110011 | wfi
0001001 mmmmm nnnnn 000 00000 1110011 | sfence.vma <n>, <m>
[smrnmi]
011100000010 00000 000 00000 1110011 | mnret
[sdext]
011110110010 00000 000 00000 1110011 | dret
[svinval]
0001011 mmmmm nnnnn 000 00000 1110011 | sinval.vma <n>, <m>
000110000000 00000 000 00000 1110011 | sfence.w.inval
000110000001 00000 000 00000 1110011 | sfence.inval.ir
[svinval h]
0010011 mmmmm nnnnn 000 00000 1110011 | hinval.vvma <n>, <m>
0110011 mmmmm nnnnn 000 00000 1110011 | hinval.gvma <n>, <m>
[h]
0010001 mmmmm nnnnn 000 00000 1110011 | hfence.vvma <n>, <m>
0110001 mmmmm nnnnn 000 00000 1110011 | hfence.gvma <n>, <m>
0110000 00000 nnnnn 100 ddddd 1110011 | hlv.b <d>, (<n>)
0110000 00001 nnnnn 100 ddddd 1110011 | hlv.bu <d>, (<n>)
0110010 00000 nnnnn 100 ddddd 1110011 | hlv.h <d>, (<n>)
0110010 00001 nnnnn 100 ddddd 1110011 | hlv.hu <d>, (<n>)
0110010 00011 nnnnn 100 ddddd 1110011 | hlvx.hu <d>, (<n>)
0110100 00000 nnnnn 100 ddddd 1110011 | hlv.w <d>, (<n>)
0110100 00011 nnnnn 100 ddddd 1110011 | hlvx.wu <d>, (<n>)
0110001 mmmmm nnnnn 100 00000 1110011 | hsv.b <m>, (<n>)
0110011 mmmmm nnnnn 100 00000 1110011 | hsv.h <m>, (<n>)
0110101 mmmmm nnnnn 100 00000 1110011 | hsv.w <m>, (<n>)
[h rv64]
0110100 00001 nnnnn 100 ddddd 1110011 | hlv.wu <d>, (<n>)
0110110 00000 nnnnn 100 ddddd 1110011 | hlv.d <d>, (<n>)
0110111 mmmmm nnnnn 100 00000 1110011 | hsv.d <m>, (<n>)
"""

# Regular families. A row of names is indexed by funct3, and a dash in it is a gap.
_BY_FUNCT3 = (
    ("iiiiiii mmmmm nnnnn {} iiiii 1100011 | {} <n>, <m>, <i:branch>", "beq bne - - blt bge bltu bgeu"),
    ("iiiiiiiiiiii nnnnn {} ddddd 0000011 | {} <d>, <i>(<n>)", "lb lh lw - lbu lhu"),
    ("iiiiiii mmmmm nnnnn {} iiiii 0100011 | {} <m>, <i>(<n>)", "sb sh sw"),
    ("iiiiiiiiiiii nnnnn {} ddddd 0010011 | {} <d>, <n>, <i>", "addi - slti sltiu xori - ori andi"),
)
# Extension, funct7, the names in OP, and the names in OP-32, which only RV64 has.
_REGISTER_OPERATIONS = (
    ("i", "0000000", "add sll slt sltu xor srl or and", "addw sllw - - - srlw"),
    ("i", "0100000", "sub - - - - sra", "subw - - - - sraw"),
    ("m", "0000001", "mul mulh mulhsu mulhu div divu rem remu", "mulw - - - divw divuw remw remuw"),
    ("zba", "0010000", "- - sh1add - sh2add - sh3add", "- - sh1add.uw - sh2add.uw - sh3add.uw"),
    ("zba", "0000100", "", "add.uw"),
    ("zbb", "0100000", "- - - - xnor - orn andn", ""),
    ("zbb", "0000101", "- - - - min minu max maxu", ""),
    ("zbb", "0110000", "- rol - - - ror", "- rolw - - - rorw"),
    ("zbc", "0000101", "- clmul clmulr clmulh", ""),
    ("zbs", "0100100", "- bclr - - - bext", ""),
    ("zbs", "0110100", "- binv", ""),
    ("zbs", "0010100", "- bset", ""),
    ("zicond", "0000111", "- - - - - czero.eqz - czero.nez", ""),
)
_SHIFTS = (
    ("i", "000000", "- slli - - - srli"), ("i", "010000", "- - - - - srai"), ("zbb", "011000", "- - - - - rori"),
    ("zbs", "010010", "- bclri - - - bexti"), ("zbs", "011010", "- binvi"), ("zbs", "001010", "- bseti"),
)  # fmt: skip
_ATOMICS = {
    "sc": "00011", "amoswap": "00001", "amoadd": "00000", "amoxor": "00100", "amoand": "01100", "amoor": "01000",
    "amomin": "10000", "amomax": "10100", "amominu": "11000", "amomaxu": "11100",
}  # fmt: skip


def _numbered(names: str, width: int = 3) -> Iterator[tuple[str, str]]:
    return ((f"{number:0{width}b}", name) for number, name in enumerate(names.split()) if name != "-")


def _integer() -> Iterator[str]:
    yield "[i]"
    for template, names in _BY_FUNCT3:
        yield from (template.format(funct3, name) for funct3, name in _numbered(names))
    for extension, funct7, full, word in _REGISTER_OPERATIONS:
        for needs, opcode, names in ((extension, "0110011", full), (f"{extension} rv64", "0111011", word)):
            yield f"[{needs}]"
            for funct3, name in _numbered(names):
                yield f"{funct7} mmmmm nnnnn {funct3} ddddd {opcode} | {name} <d>, <n>, <m>"
    for extension, funct6, names in _SHIFTS:
        for base, amount in (("rv32", "0iiiii"), ("rv64", "iiiiii")):
            yield f"[{extension} {base}]"
            for funct3, name in _numbered(names):
                yield f"{funct6} {amount} nnnnn {funct3} ddddd 0010011 | {name} <d>, <n>, <i:shift>"


def _atomic() -> Iterator[str]:
    for needs, funct3, width in (("a", "010", "w"), ("a rv64", "011", "d")):
        yield f"[{needs}]"
        yield f"00010 oo 00000 nnnnn {funct3} ddddd 0101111 | lr.{width}<o:ordering> <d>, (<n>)"
        for name, funct5 in _ATOMICS.items():
            yield f"{funct5} oo mmmmm nnnnn {funct3} ddddd 0101111 | {name}.{width}<o:ordering> <d>, <m>, (<n>)"


def _floating(extension: str, fmt: str, suffix: str) -> Iterator[str]:
    yield f"[{extension}]"
    for kind, name in _numbered("fmadd fmsub fnmsub fnmadd", 2):
        yield f"uuuuu {fmt} ttttt sssss rrr fffff 100{kind}11 | {name}.{suffix} <f>, <s>, <t>, <u><r:rounding>"
    for funct5, name in _numbered("fadd fsub fmul fdiv", 5):
        yield f"{funct5} {fmt} ttttt sssss rrr fffff 1010011 | {name}.{suffix} <f>, <s>, <t><r:rounding>"
    for funct5, to, names in (
        ("00100", "f", "fsgnj fsgnjn fsgnjx"),
        ("00101", "f", "fmin fmax"),
        ("10100", "d", "fle flt feq"),
    ):
        for funct3, name in _numbered(names):
            yield f"{funct5} {fmt} ttttt sssss {funct3} {to * 5} 1010011 | {name}.{suffix} <{to}>, <s>, <t>"
    yield f"01011 {fmt} 00000 sssss rrr fffff 1010011 | fsqrt.{suffix} <f>, <s><r:rounding>"
    yield f"11100 {fmt} 00000 sssss 001 ddddd 1010011 | fclass.{suffix} <d>, <s>"
    for kind, integer in _numbered("w wu l lu", 5):
        long = integer.startswith("l")
        rounding = "exact" if suffix == "d" and not long else "rounding"
        yield f"[{extension} rv64]" if long else f"[{extension}]"
        yield f"11000 {fmt} {kind} sssss rrr ddddd 1010011 | fcvt.{integer}.{suffix} <d>, <s><r:rounding>"
        yield f"11010 {fmt} {kind} nnnnn rrr fffff 1010011 | fcvt.{suffix}.{integer} <f>, <n><r:{rounding}>"


def _may_be_operations() -> Iterator[str]:
    yield "[zimop]"
    for number in range(32):
        yield "1{}00{}{}0111{}{} nnnnn 100 ddddd 1110011 | mop.r.{} <d>, <n>".format(*f"{number:05b}", number)
    for number in range(8):
        yield "1{}00{}{}1 mmmmm nnnnn 100 ddddd 1110011 | mop.rr.{} <d>, <n>, <m>".format(*f"{number:03b}", number)
    yield "[zcmop]"
    for number in range(1, 16, 2):
        yield f"011 0 {number:05b} 00000 01 | mop.{number}"


def lines() -> Iterator[tuple[tuple[str, ...], str]]:
    """Each line, after what it needs."""
    needs: tuple[str, ...] = ()
    families = (_integer(), _atomic(), _floating("f", "00", "s"), _floating("d", "01", "d"), _may_be_operations())
    for part in (_COMPRESSED.splitlines(), _WIDE.splitlines(), *families):
        for line in part:
            if line.startswith("["):
                needs = tuple(line[1:-1].split())
            elif line:
                yield needs, line
