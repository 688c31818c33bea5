"""Small programs, masked by hand."""

from casehard.emulation.masked_core.core import Machine
from casehard.image.image import bare_image
from casehard.isa.riscv import ecr
from casehard.isa.riscv.arithmetic import split
from casehard.isa.riscv.encode import encode
from casehard.isa.riscv.items import load_constant
from casehard.isa.riscv.registers import NUMBERS
from casehard.sealing.blocks import Sealer
from casehard.sealing.images import seal_image
from casehard.sealing.keys import Key

START, OTHER, HANDLER, DATA = 0x8000_0000, 0x8000_0400, 0x8000_0800, 0x8001_0000
RESET_MASK, OTHER_MASK, HANDLER_MASK = 0x1357_9BDF, 0xC0FF_EE42, 0x5EED_1A7E
SEALER = Sealer(Key(bytes(range(32))))
EXIT = "li t6, 0x100000; li t5, 0x5555; sw t5, 0(t6)"
SEMIHOST = "slli zero, zero, 31; ebreak; srai zero, zero, 7"


def stepped(mask, steps):
    for _ in range(steps):
        mask = ecr.next_mask(mask)
    return mask


def set_mask(register, mask):
    high, low = split(mask)
    return f"ecr.lui {register}, {high >> 12 & 0xFFFFF}; ecr.addi {register}, {register}, {low}"


# Five instructions, for the masked core. The first three are enough for the plain one.
SET_VECTOR = f"li t0, {HANDLER}; csrrw zero, mtvec, t0"
SET_HANDLER = f"{SET_VECTOR}; {set_mask('emt', HANDLER_MASK)}"


def words_of(listing):
    for line in filter(None, map(str.strip, listing.replace("\n", ";").split(";"))):
        name, _, rest = line.partition(" ")
        if name == ".word":
            yield int(rest, 0)
        elif name == "li":
            register, value = rest.split(", ")
            yield from words_of(";".join(load_constant(register, int(value, 0), 32)))
        else:
            yield int.from_bytes(encode(line, ecr.CORE).code, "little")


def assemble(listing, mask=0):
    return b"".join((word ^ stepped(mask, i)).to_bytes(4, "little") for i, word in enumerate(words_of(listing)))


def machine(start, other="", handler="", *, masked=True, sealed=False, more=None, **options):
    """Returns a machine whose output collects in its `printed`. `more` maps addresses to bytes."""
    chunks = ((START, start, RESET_MASK), (OTHER, other, OTHER_MASK), (HANDLER, handler, HANDLER_MASK))
    runs = {address: assemble(listing, mask * masked) for address, listing, mask in chunks if listing}
    image = bare_image("test", "raw", runs | (more or {}), START)
    if sealed:
        image = seal_image(image, [span for span in image.loaded if span.start < DATA], SEALER)
    printed = bytearray()
    made = Machine(
        image,
        reset_mask=RESET_MASK if masked else None,
        sealer=SEALER if sealed else None,
        console=printed.extend,
        **options,
    )
    made.printed = printed
    return made


def values(made, names):
    numbers = NUMBERS | {name: 32 + number for number, name in enumerate(ecr.NAMES)}
    return [made.registers[numbers[name]] for name in names.split()]


def finished(*listings, **options):
    made = machine(*listings, **options)
    outcome = made.run(10_000)
    assert (outcome.ending, outcome.status) == ("exit", 0), outcome
    return made
