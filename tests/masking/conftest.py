import pytest

from corpus.build import build
from corpus.masking import mask, seeded_key
from tests.masking.support import LOOP, VICTIM, WITH_FRAME, Masked, program


@pytest.fixture(scope="session")
def key(tmp_path_factory):
    return seeded_key(tmp_path_factory.mktemp("key"))


@pytest.fixture(scope="session")
def masked(tmp_path_factory, key):
    """Builds and masks a corpus program, once for each worker."""
    done = {}

    def get(source, board="rv32im", compiler="gcc", flags="-O2", **options):
        name = repr((source, board, compiler, flags, sorted(options.items())))
        if name not in done:
            original, output = build(source, board, compiler, flags), tmp_path_factory.mktemp("masked") / "masked.elf"
            done[name] = Masked(original, output, key, mask(original, output, board, key, **options))
        return done[name]

    return get


@pytest.fixture(scope="session")
def small(masked):
    return masked(*VICTIM)


@pytest.fixture(scope="session")
def small_sealed(masked):
    return masked(*VICTIM, seal=True)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, key):
    """A few dozen instructions, which exit with status 7."""
    folder = tmp_path_factory.mktemp("tiny")
    calls = "addi sp, sp, -16; sw ra, 12(sp); la a5, loop; jalr a5; csrr a1, mstatus; lw ra, 12(sp); addi sp, sp, 16"
    original, output = program(folder / "tiny.elf", main=f"{calls}; ret", loop=LOOP.format(5)), folder / "masked.elf"
    return Masked(original, output, key, mask(original, output, "rv32im", key, masking="cfi-split"))


@pytest.fixture(scope="session")
def tiny_sealed(tiny):
    output = tiny.path.with_name("sealed.elf")
    return Masked(tiny.original, output, tiny.key, mask(tiny.original, output, "rv32im", tiny.key, seal=True))


@pytest.fixture(scope="session")
def masked_program(tmp_path_factory, key):
    """Assembles and masks the given functions."""

    def get(**bodies):
        folder = tmp_path_factory.mktemp("program")
        original, output = program(folder / "in.elf", **bodies), folder / "masked.elf"
        return Masked(original, output, key, mask(original, output, "rv32im", key))

    return get


@pytest.fixture(scope="session")
def two_setjmps(masked_program):
    """Calls setjmp by name and then through a pointer. A longjmp to each adds up to status 7."""
    slots = list(enumerate(["ra", *(f"s{number}" for number in range(12)), "sp"]))
    save, load = ("".join(f"{move} {name}, {4 * n}(a0);" for n, name in slots) for move in ("sw", "lw"))
    buffer = "li a0, 0x80200000"
    calls = f"""
        {buffer}; call setjmp; bnez a0, 1f; {buffer}; li a1, 3; call longjmp
        1: sw a0, 0(sp); la a5, setjmp; sw a5, 4(sp); call nothing
        lw a5, 4(sp); {buffer}; jalr a5; bnez a0, 2f; {buffer}; li a1, 4; call longjmp
        2: lw a1, 0(sp); add a0, a0, a1
    """
    return masked_program(
        main=WITH_FRAME.format(calls),
        nothing="ret",
        setjmp=f"{save} li a0, 0; ret",
        longjmp=f"{load} seqz a0, a1; add a0, a0, a1; ret",
    )
