"""Every Thumb encoding that casehard knows, as `bits | syntax`.

A letter in the bits is a field, with its upper case as low bits where those stand apart.
`<x:codec>` reads field x through a codec of `operands`, and `<x+yz:codec>` appends fields y and z
to it. `<x=...>` is an operand that the encoding implies.
`{S}` is a suffix that bit S selects, and `{s}` one that holds
outside IT blocks. The first line that matches wins, so 16-bit forms and special cases come first.

Destinations are d and (for long multiplies) h; sources are n, m and a; t and u move to or from
memory or the floating-point unit. UNPREDICTABLE uses of sp and pc do not decode.
"""

from __future__ import annotations

from collections.abc import Iterator

_16_BIT = """
00000 00000 mmm ddd | movs <d>, <m>
00000 iiiii mmm ddd | lsl{s} <d>, <m>, #<i:nonzero>
00001 iiiii mmm ddd | lsr{s} <d>, <m>, #<i:upto32>
00010 iiiii mmm ddd | asr{s} <d>, <m>, #<i:upto32>
0001100 mmm nnn ddd | add{s} <d>, <n>, <m>
0001101 mmm nnn ddd | sub{s} <d>, <n>, <m>
00100 ddd iiiiiiii | mov{s} <d>, #<i>
00101 nnn iiiiiiii | cmp <n>, #<i>
00110 ddd iiiiiiii | add{s} <d>, <n=d>, #<i>
00111 ddd iiiiiiii | sub{s} <d>, <n=d>, #<i>
0001110 iii nnn ddd | add{s} <d>, <n>, #<i>
0001111 iii nnn ddd | sub{s} <d>, <n>, #<i>
010000 0000 mmm ddd | and{s} <d>, <n=d>, <m>
010000 0001 mmm ddd | eor{s} <d>, <n=d>, <m>
010000 0010 mmm ddd | lsl{s} <d>, <n=d>, <m>
010000 0011 mmm ddd | lsr{s} <d>, <n=d>, <m>
010000 0100 mmm ddd | asr{s} <d>, <n=d>, <m>
010000 0101 mmm ddd | adc{s} <d>, <n=d>, <m>
010000 0110 mmm ddd | sbc{s} <d>, <n=d>, <m>
010000 0111 mmm ddd | ror{s} <d>, <n=d>, <m>
010000 1000 mmm nnn | tst <n>, <m>
010000 1001 nnn ddd | rsb{s} <d>, <n>, #<i=0>
010000 1010 mmm nnn | cmp <n>, <m>
010000 1011 mmm nnn | cmn <n>, <m>
010000 1100 mmm ddd | orr{s} <d>, <n=d>, <m>
010000 1101 nnn ddd | mul{s} <d>, <n>, <m=d>
010000 1110 mmm ddd | bic{s} <d>, <n=d>, <m>
010000 1111 mmm ddd | mvn{s} <d>, <m>
01000100 d mmmm ddd | add <d:any>, <n=d>, <m:any>
01000101 n mmmm nnn | cmp <n:sp>, <m:sp>
01000110 d mmmm ddd | mov <d:any>, <m:any>
010001110 mmmm 000 | bx <m:any>
010001110 mmmm 100 | bxns <m>
010001111 mmmm 000 | blx <m:sp>
010001111 mmmm 100 | blxns <m>
01001 ttt iiiiiiii | ldr <t>, [<n=pc>, #<i:x4>]
0101000 mmm nnn ttt | str <t>, [<n>, <m>]
0101001 mmm nnn ttt | strh <t>, [<n>, <m>]
0101010 mmm nnn ttt | strb <t>, [<n>, <m>]
0101011 mmm nnn ttt | ldrsb <t>, [<n>, <m>]
0101100 mmm nnn ttt | ldr <t>, [<n>, <m>]
0101101 mmm nnn ttt | ldrh <t>, [<n>, <m>]
0101110 mmm nnn ttt | ldrb <t>, [<n>, <m>]
0101111 mmm nnn ttt | ldrsh <t>, [<n>, <m>]
01100 iiiii nnn ttt | str <t>, [<n>, #<i:x4>]
01101 iiiii nnn ttt | ldr <t>, [<n>, #<i:x4>]
01110 iiiii nnn ttt | strb <t>, [<n>, #<i>]
01111 iiiii nnn ttt | ldrb <t>, [<n>, #<i>]
10000 iiiii nnn ttt | strh <t>, [<n>, #<i:x2>]
10001 iiiii nnn ttt | ldrh <t>, [<n>, #<i:x2>]
10010 ttt iiiiiiii | str <t>, [<n=sp>, #<i:x4>]
10011 ttt iiiiiiii | ldr <t>, [<n=sp>, #<i:x4>]
10100 ddd iiiiiiii | add <d>, <n=pc>, #<i:x4>
10101 ddd iiiiiiii | add <d>, <n=sp>, #<i:x4>
101100000 iiiiiii | add <d=sp>, <n=sp>, #<i:x4>
101100001 iiiiiii | sub <d=sp>, <n=sp>, #<i:x4>
101100i1 iiiii nnn | cbz <n>, <i:forward>
101110i1 iiiii nnn | cbnz <n>, <i:forward>
1011001000 mmm ddd | sxth <d>, <m>
1011001001 mmm ddd | sxtb <d>, <m>
1011001010 mmm ddd | uxth <d>, <m>
1011001011 mmm ddd | uxtb <d>, <m>
1011010 rrrrrrrrr | push <r:push>
1011110 rrrrrrrrr | pop <r:pop>
10110110011 000 kk | cpsie <k:interrupts>
10110110011 100 kk | cpsid <k:interrupts>
1011101000 mmm ddd | rev <d>, <m>
1011101001 mmm ddd | rev16 <d>, <m>
1011101011 mmm ddd | revsh <d>, <m>
10111110 iiiiiiii | bkpt #<i>
10111111 0000 0000 | nop
10111111 0001 0000 | yield
10111111 0010 0000 | wfe
10111111 0011 0000 | wfi
10111111 0100 0000 | sev
10111111 cccccccc | it<c:it>
11000 nnn rrrrrrrr | stm <n>!, <r:list>
11001 nnn rrrrrrrr | ldm <n>!, <r:list>
11001 nnn rrrrrrrr | ldm <n>, <r:list>
11011110 iiiiiiii | udf #<i>
11011111 iiiiiiii | svc #<i>
1101 cccc iiiiiiii | b<c:condition> <i:near>
11100 iiiiiiiiiii | b <i:near>
"""

_WIDE = """
1110100100101101 0rrrrrrrrrrrrrrr | push <r:many>
1110100010111101 rrrrrrrrrrrrrrrr | pop <r:many>
111010001000nnnn 0rrrrrrrrrrrrrrr | stm <n:sp>, <r:many>
111010001010nnnn 0rrrrrrrrrrrrrrr | stm <n:sp>!, <r:many>
111010001001nnnn rrrrrrrrrrrrrrrr | ldm <n:sp>, <r:many>
111010001011nnnn rrrrrrrrrrrrrrrr | ldm <n>!, <r:many>
111010010000nnnn 0rrrrrrrrrrrrrrr | stmdb <n:sp>, <r:many>
111010010010nnnn 0rrrrrrrrrrrrrrr | stmdb <n>!, <r:many>
111010010001nnnn rrrrrrrrrrrrrrrr | ldmdb <n:sp>, <r:many>
111010010011nnnn rrrrrrrrrrrrrrrr | ldmdb <n:sp>!, <r:many>
1110100101111111 1110100101111111 | sg
111010000100nnnn 1111dddd00000000 | tt <d>, <n:sp>
111010000100nnnn 1111dddd01000000 | ttt <d>, <n:sp>
111010000100nnnn ttttddddiiiiiiii | strex <d>, <t>, [<n:sp>, #<i:x4>]
111010000101nnnn tttt1111iiiiiiii | ldrex <t>, [<n:sp>, #<i:x4>]
11101001i100nnnn ttttuuuuiiiiiiii | strd <t>, <u>, [<n:sp>, #<i:signed4>]
11101001i110nnnn ttttuuuuiiiiiiii | strd <t>, <u>, [<n:sp>, #<i:signed4>]!
11101000i110nnnn ttttuuuuiiiiiiii | strd <t>, <u>, [<n:sp>], #<i:signed4>
11101001i101nnnn ttttuuuuiiiiiiii | ldrd <t>, <u>, [<n:any>, #<i:signed4>]
11101001i111nnnn ttttuuuuiiiiiiii | ldrd <t>, <u>, [<n:sp>, #<i:signed4>]!
11101000i111nnnn ttttuuuuiiiiiiii | ldrd <t>, <u>, [<n:sp>], #<i:signed4>
111010001101nnnn 111100000000mmmm | tbb [<n:pc>, <m>]
111010001101nnnn 111100000001mmmm | tbh [<n:pc>, <m>, lsl #1]
111010001100nnnn tttt11110100dddd | strexb <d>, <t>, [<n:sp>]
111010001100nnnn tttt11110101dddd | strexh <d>, <t>, [<n:sp>]
111010001101nnnn tttt111101001111 | ldrexb <t>, [<n:sp>]
111010001101nnnn tttt111101011111 | ldrexh <t>, [<n:sp>]
1110101001001111 0000dddd0000mmmm | mov <d:sp>, <m:sp>
1110101001011111 0000dddd0000mmmm | movs <d>, <m>
11101010010S1111 0000dddd0011mmmm | rrx{S} <d>, <m>
11101010010S1111 0iiiddddii00mmmm | lsl{S} <d>, <m>, #<i:nonzero>
11101010010S1111 0iiiddddii01mmmm | lsr{S} <d>, <m>, #<i:upto32>
11101010010S1111 0iiiddddii10mmmm | asr{S} <d>, <m>, #<i:upto32>
11101010010S1111 0iiiddddii11mmmm | ror{S} <d>, <m>, #<i:nonzero>
11101010011S1111 0sssddddssssmmmm | mvn{S} <d>, <m><s:shift>
111010101100nnnn 0sssddddss00mmmm | pkhbt <d>, <n>, <m><s:lsl>
111010101100nnnn 0sssddddss10mmmm | pkhtb <d>, <n>, <m><s:asr32>
11110i00010S1111 0iiiddddiiiiiiii | mov{S} <d>, #<i:const>
11110i00011S1111 0iiiddddiiiiiiii | mvn{S} <d>, #<i:const>
11110i1000001101 0iii1101iiiiiiii | addw <d=sp>, <n=sp>, #<i>
11110i1010101101 0iii1101iiiiiiii | subw <d=sp>, <n=sp>, #<i>
11110i100000nnnn 0iiiddddiiiiiiii | addw <d>, <n:any>, #<i>
11110i101010nnnn 0iiiddddiiiiiiii | subw <d>, <n:any>, #<i>
11110I100100iiii 0IIIddddIIIIIIII | movw <d>, #<i>
11110I101100iiii 0IIIddddIIIIIIII | movt <d>, #<i>
111100110010nnnn 0000dddd0000iiii | ssat16 <d>, #<i:plus1>, <n>
111100111010nnnn 0000dddd0000iiii | usat16 <d>, #<i>, <n>
111100110000nnnn 0sssddddss0iiiii | ssat <d>, #<i:plus1>, <n><s:lsl>
111100110010nnnn 0sssddddss0iiiii | ssat <d>, #<i:plus1>, <n><s:asr>
111100111000nnnn 0sssddddss0iiiii | usat <d>, #<i>, <n><s:lsl>
111100111010nnnn 0sssddddss0iiiii | usat <d>, #<i>, <n><s:asr>
111100110100nnnn 0iiiddddii0kkkkk | sbfx <d>, <n>, #<i>, #<k:plus1>
111100111100nnnn 0iiiddddii0kkkkk | ubfx <d>, <n>, #<i>, #<k:plus1>
1111001101101111 0iiiddddii0kkkkk | bfc <d>, #<i>, #<k:plus1>
111100110110nnnn 0iiiddddii0kkkkk | bfi <d>, <n>, #<i>, #<k:plus1>
111100111000nnnn 1000100000000000 | msr apsr_nzcvq, <n>
111100111000nnnn 1000010000000000 | msr apsr_g, <n>
111100111000nnnn 1000110000000000 | msr apsr_nzcvqg, <n>
111100111000nnnn 10001000kkkkkkkk | msr <k:special>, <n>
1111001111101111 1000ddddkkkkkkkk | mrs <d>, <k:special>
1111001110101111 1000000000000000 | nop
1111001110101111 1000000000000001 | yield
1111001110101111 1000000000000010 | wfe
1111001110101111 1000000000000011 | wfi
1111001110101111 1000000000000100 | sev
1111001110101111 1000000000010100 | csdb
1111001110111111 1000111100101111 | clrex
1111001110111111 100011110100kkkk | dsb #<k>
1111001110111111 100011110101kkkk | dmb #<k>
1111001110111111 100011110110kkkk | isb #<k>
111101111111iiii 1010iiiiiiiiiiii | udf #<i>
11110icccckkkkkk 10j0ikkkkkkkkkkk | b<c:condition> <i+jk:near>
11110iIIIIIIIIII 10i1iIIIIIIIIIII | b <i:far>
11110iIIIIIIIIII 11i1iIIIIIIIIIII | bl <i:far>
111110001001nnnn 1111iiiiiiiiiiii | pld [<n:sp>, #<i>]
111110000001nnnn 11111100iiiiiiii | pld [<n:sp>, #<i:minus>]
111110000001nnnn 1111000000ssmmmm | pld [<n:sp>, <m><s:lsl>]
111110011001nnnn 1111iiiiiiiiiiii | pli [<n:sp>, #<i>]
11111010000Snnnn 1111dddd0000mmmm | lsl{S} <d>, <n>, <m>
11111010001Snnnn 1111dddd0000mmmm | lsr{S} <d>, <n>, <m>
11111010010Snnnn 1111dddd0000mmmm | asr{S} <d>, <n>, <m>
11111010011Snnnn 1111dddd0000mmmm | ror{S} <d>, <n>, <m>
111110101000nnnn 1111dddd1000mmmm | qadd <d>, <m>, <n>
111110101000nnnn 1111dddd1001mmmm | qdadd <d>, <m>, <n>
111110101000nnnn 1111dddd1010mmmm | qsub <d>, <m>, <n>
111110101000nnnn 1111dddd1011mmmm | qdsub <d>, <m>, <n>
111110101001nnnn 1111dddd1000mmmm | rev <d>, <m>
111110101001nnnn 1111dddd1001mmmm | rev16 <d>, <m>
111110101001nnnn 1111dddd1010mmmm | rbit <d>, <m>
111110101001nnnn 1111dddd1011mmmm | revsh <d>, <m>
111110101010nnnn 1111dddd1000mmmm | sel <d>, <n>, <m>
111110101011nnnn 1111dddd1000mmmm | clz <d>, <m>
111110111001nnnn 1111dddd1111mmmm | sdiv <d>, <n>, <m>
111110111011nnnn 1111dddd1111mmmm | udiv <d>, <n>, <m>
111011100000vvvv tttt1010V0010000 | vmov <v:single>, <t>
111011100001vvvv tttt1010V0010000 | vmov <t>, <v:single>
1110111000k0vvvv tttt101100010000 | vmov.32 <v:double>[<k>], <t>
1110111000k1vvvv tttt101100010000 | vmov.32 <t>, <v:double>[<k>]
111011000100uuuu tttt101000V1vvvv | vmov <v:pair>, <t>, <u>
111011000101uuuu tttt101000V1vvvv | vmov <t>, <u>, <v:pair>
111011000100uuuu tttt10110001vvvv | vmov <v:double>, <t>, <u>
111011000101uuuu tttt10110001vvvv | vmov <t>, <u>, <v:double>
1110111011110001 1111101000010000 | vmrs APSR_nzcv, fpscr
1110111011110001 tttt101000010000 | vmrs <t>, fpscr
1110111011100001 tttt101000010000 | vmsr fpscr, <t>
1110111010110111 vvvv101011W0wwww | vcvt.f64.f32 <v:double>, <w:single>
111011101V110111 vvvv10111100wwww | vcvt.f32.f64 <v:single>, <w:double>
"""


def _data_processing() -> Iterator[str]:
    for code, name in {0: "tst", 4: "teq", 8: "cmn", 13: "cmp"}.items():
        first = "<n:sp>" if code >= 8 else "<n>"
        yield f"1110101{code:04b}1nnnn 0sss1111ssssmmmm | {name} {first}, <m><s:shift>"
        yield f"11110i0{code:04b}1nnnn 0iii1111iiiiiiii | {name} {first}, #<i:const>"
    names = {0: "and", 1: "bic", 2: "orr", 3: "orn", 4: "eor", 8: "add", 10: "adc", 11: "sbc", 13: "sub", 14: "rsb"}
    for code, name in names.items():
        first = "<n>"
        if name in ("add", "sub"):
            first = "<n:sp>"
            yield f"1110101{code:04b}S1101 00001101ssssmmmm | {name}{{S}} <d=sp>, <n=sp>, <m><s:shift>"
            yield f"11110i0{code:04b}S1101 0iii1101iiiiiiii | {name}{{S}} <d=sp>, <n=sp>, #<i:const>"
        yield f"1110101{code:04b}Snnnn 0sssddddssssmmmm | {name}{{S}} <d>, {first}, <m><s:shift>"
        yield f"11110i0{code:04b}Snnnn 0iiiddddiiiiiiii | {name}{{S}} <d>, {first}, #<i:const>"


def _loads_and_stores() -> Iterator[str]:
    kinds = {"strb": 0x00, "ldrb": 0x01, "strh": 0x02, "ldrh": 0x03, "str": 0x04, "ldr": 0x05}
    for name, code in (kinds | {"ldrsb": 0x11, "ldrsh": 0x13}).items():
        value = {"ldr": "<t:any>", "str": "<t:sp>"}.get(name, "<t>")
        head, tail = f"1111100{code >> 4}", f"{code & 7:03b}"
        if code & 1:
            yield f"{head}i{tail}1111 ttttiiiiiiiiiiii | {name} {value}, [<n=pc>, #<i:signed1>]"
        yield f"{head}1{tail}nnnn ttttiiiiiiiiiiii | {name} {value}, [<n:sp>, #<i>]"
        yield f"{head}0{tail}nnnn tttt1100iiiiiiii | {name} {value}, [<n:sp>, #<i:minus>]"
        yield f"{head}0{tail}nnnn tttt11i1iiiiiiii | {name} {value}, [<n:sp>, #<i:signed1>]!"
        yield f"{head}0{tail}nnnn tttt10i1iiiiiiii | {name} {value}, [<n:sp>], #<i:signed1>"
        yield f"{head}0{tail}nnnn tttt1110iiiiiiii | {name}t <t>, [<n:sp>, #<i>]"
        yield f"{head}0{tail}nnnn tttt000000ssmmmm | {name} {value}, [<n:sp>, <m><s:lsl>]"
    for code, size in enumerate(("b", "h", "")):
        yield f"111010001100nnnn tttt111110{code:02b}1111 | stl{size} <t>, [<n:sp>]"
        yield f"111010001101nnnn tttt111110{code:02b}1111 | lda{size} <t>, [<n:sp>]"
        yield f"111010001100nnnn tttt111111{code:02b}dddd | stlex{size} <d>, <t>, [<n:sp>]"
        yield f"111010001101nnnn tttt111111{code:02b}1111 | ldaex{size} <t>, [<n:sp>]"


def _extends_and_parallel() -> Iterator[str]:
    for code, name in enumerate(("sxt_h", "uxt_h", "sxt_b16", "uxt_b16", "sxt_b", "uxt_b")):
        yield f"111110100{code:03b}1111 1111dddd10ssmmmm | {name.replace('_', '')} <d>, <m><s:ror>"
        yield f"111110100{code:03b}nnnn 1111dddd10ssmmmm | {name.replace('_', 'a')} <d>, <n>, <m><s:ror>"
    for code, name in {0: "add8", 1: "add16", 2: "asx", 4: "sub8", 5: "sub16", 6: "sax"}.items():
        for kind, prefix in {0: "s", 1: "q", 2: "sh", 4: "u", 5: "uq", 6: "uh"}.items():
            yield f"111110101{code:03b}nnnn 1111dddd0{kind:03b}mmmm | {prefix}{name} <d>, <n>, <m>"


def _multiplies() -> Iterator[str]:
    halves = {0: "bb", 1: "bt", 2: "tb", 3: "tt"}
    short = {0x00: "mul mla", 0x01: "- mls", 0x20: "smuad smlad", 0x21: "smuadx smladx", 0x30: "smulwb smlawb",
             0x31: "smulwt smlawt", 0x40: "smusd smlsd", 0x41: "smusdx smlsdx", 0x50: "smmul smmla",
             0x51: "smmulr smmlar", 0x60: "- smmls", 0x61: "- smmlsr", 0x70: "usad8 usada8"}  # fmt: skip
    short |= {0x10 | code: f"smul{half} smla{half}" for code, half in halves.items()}
    for code, names in short.items():
        plain, accumulating = names.split()
        if plain != "-":
            yield f"111110110{code >> 4:03b}nnnn 1111dddd{code & 15:04b}mmmm | {plain} <d>, <n>, <m>"
        yield f"111110110{code >> 4:03b}nnnn aaaadddd{code & 15:04b}mmmm | {accumulating} <d>, <n>, <m>, <a>"
    long = {0x00: "smull", 0x20: "umull", 0x40: "smlal", 0x4C: "smlald", 0x4D: "smlaldx", 0x5C: "smlsld",
            0x5D: "smlsldx", 0x60: "umlal", 0x66: "umaal"}  # fmt: skip
    for code, name in (long | {0x48 | code: f"smlal{half}" for code, half in halves.items()}).items():
        yield f"111110111{code >> 4:03b}nnnn ddddhhhh{code & 15:04b}mmmm | {name} <d>, <h>, <n>, <m>"


def _floating_point(double: bool) -> Iterator[str]:
    kind, size, bank = (".f64", "1011", "double") if double else (".f32", "1010", "single")
    # The M profile has sixteen double registers, so their fifth bit is zero.
    d, n, m = "000" if double else "VYW"
    vd, vn, vm = (f"<{field}:{bank}>" for field in "vyw")
    for load, name in enumerate(("vst", "vld")):
        base = "<n:any>" if load else "<n:sp>"
        yield f"11101101i{d}0{load}nnnn vvvv{size}iiiiiiii | {name}r {vd}, [{base}, #<i:signed4>]"
        registers = f"vvvv{size}kkkkkkkk"
        stack = f"111011001{d}111101" if load else f"111011010{d}101101"
        yield f"{stack} {registers} | {'vpop' if load else 'vpush'} <v+k:{bank}s>"
        yield f"111011001{d}0{load}nnnn {registers} | {name}m <n:sp>, <v+k:{bank}s>"
        yield f"111011001{d}1{load}nnnn {registers} | {name}m <n:sp>!, <v+k:{bank}s>"
        yield f"111011010{d}1{load}nnnn {registers} | {name}mdb <n:sp>!, <v+k:{bank}s>"
    binary = {"0000": "vmla vmls", "0001": "vnmls vnmla", "0010": "vmul vnmul", "0011": "vadd vsub", "0100": "vdiv",
              "0101": "vfnms vfnma", "0110": "vfma vfms", "1100": "vmaxnm vminnm", "1000": "vseleq", "1001": "vselvs",
              "1010": "vselge", "1011": "vselgt"}  # fmt: skip
    for code, names in binary.items():
        for op, name in enumerate(names.split()):
            head = f"111{code[0]}1110{code[1]}{d}{code[2:]}"
            yield f"{head}yyyy vvvv{size}{n}{op}{m}0wwww | {name}{kind} {vd}, {vn}, {vm}"
    yield f"111011101{d}11kkkk vvvv{size}0000kkkk | vmov{kind} {vd}, #<k:float>"
    unary = {"0000": "vmov vabs", "0001": "vneg vsqrt", "0100": "vcmp vcmpe", "0110": "vrintr vrintz", "0111": "vrintx"}
    for code, names in unary.items():
        for op, name in enumerate(names.split()):
            yield f"111011101{d}11{code} vvvv{size}{op}1{m}0wwww | {name}{kind} {vd}, {vm}"
    for op, (compare, half, sign, rounding) in enumerate((("vcmp", "b", "u", "r"), ("vcmpe", "t", "s", ""))):
        yield f"111011101{d}110101 vvvv{size}{op}1000000 | {compare}{kind} {vd}, #0.0"
        yield f"111011101{d}110010 vvvv{size}{op}1W0wwww | vcvt{half}{kind}.f16 {vd}, <w:single>"
        yield f"111011101V110011 vvvv{size}{op}1{m}0wwww | vcvt{half}.f16{kind} <v:single>, {vm}"
        yield f"111011101{d}111000 vvvv{size}{op}1W0wwww | vcvt{kind}.{sign}32 {vd}, <w:single>"
        for signed, letter in enumerate("us"):
            yield f"111011101V11110{signed} vvvv{size}{op}1{m}0wwww | vcvt{rounding}.{letter}32{kind} <v:single>, {vm}"
        for wide, width in enumerate((16, 32)):
            fixed = f"vvvv{size}{wide}1I0iiii"
            operands = f"{vd}, <w=v>, #<i:from{width}>"
            yield f"111011101{d}11101{1 - op} {fixed} | vcvt{kind}.{sign}{width} {operands}"
            yield f"111011101{d}11111{1 - op} {fixed} | vcvt.{sign}{width}{kind} {operands}"
    for mode, letter in enumerate("anpm"):
        yield f"111111101{d}1110{mode:02b} vvvv{size}01{m}0wwww | vrint{letter}{kind} {vd}, {vm}"
        for signed, sign in enumerate("us"):
            convert = f"vcvt{letter}.{sign}32{kind} <v:single>, {vm}"
            yield f"111111101V1111{mode:02b} vvvv{size}{signed}1{m}0wwww | {convert}"


def lines() -> Iterator[str]:
    yield from _16_BIT.strip().splitlines()
    yield from _WIDE.strip().splitlines()
    yield from _data_processing()
    yield from _loads_and_stores()
    yield from _extends_and_parallel()
    yield from _multiplies()
    yield from _floating_point(double=False)
    yield from _floating_point(double=True)
