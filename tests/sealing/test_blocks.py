import random
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from casehard.sealing.ascon import Ascon
from casehard.sealing.blocks import ALL_VALID, BLOCK, CELL, Opened, Sealer
from tests.sealing.support import KEY, OTHER_SEALER, SEALER, SECRET, flipped

ADDRESS, DATA = 0x8000_0010, b"sixteen bytes..."
addresses = st.integers(0, (1 << 28) - 1).map(lambda number: number * BLOCK)
blocks = st.builds(Opened, st.binary(min_size=BLOCK, max_size=BLOCK), st.integers(0, ALL_VALID), st.booleans())


def stored_nonce(cell):
    return int.from_bytes(cell[16:20], "little")


def cell_as_documented(stored, valid, zero=0):
    metadata = struct.pack("<IHH", stored, valid, zero)
    nonce = struct.pack("<II", stored, ADDRESS) + KEY.derive("seal nonce", size=8)
    ciphertext, tag = Ascon(KEY.derive("seal key", size=16), 16).encrypt(nonce, metadata, DATA)
    return ciphertext + metadata + tag[:8]


@given(addresses, blocks)
def test_a_cell_opens_with_its_key_alone(address, block):
    cell = SEALER.seal(address, *block)
    assert len(cell) == CELL
    assert Sealer(KEY).seal(address, *block) == cell
    assert SEALER.open(address, cell) == block
    assert OTHER_SEALER.open(address, cell) is None


@pytest.mark.parametrize("executable", [True, False])
def test_the_layout_is_the_documented_one(executable):
    hashed = KEY.derive("stored nonce", struct.pack("<IHB", ADDRESS, 0x0FF1, executable) + DATA, 4)
    stored = int.from_bytes(hashed, "little") & 0x7FFF_FFFF | (0 if executable else 1 << 31)
    assert SEALER.seal(ADDRESS, DATA, 0x0FF1, executable) == cell_as_documented(stored, 0x0FF1)


def test_a_good_tag_does_not_excuse_the_zero_bits():
    assert SEALER.open(ADDRESS, cell_as_documented(5, 3)) == (DATA, 3, True)
    assert SEALER.open(ADDRESS, cell_as_documented(5, 3, zero=1)) is None


def test_every_bit_of_a_cell_is_protected():
    seeded = random.Random(1)
    for _ in range(8):
        address = seeded.getrandbits(28) * BLOCK
        cell = SEALER.seal(address, seeded.randbytes(BLOCK), seeded.getrandbits(16), seeded.random() < 0.5)
        assert [bit for bit in range(8 * CELL) if SEALER.open(address, flipped(cell, bit))] == []


def test_every_bit_of_the_address_is_protected():
    cell = SEALER.seal(ADDRESS, DATA, ALL_VALID, True)
    assert [bit for bit in range(4, 32) if SEALER.open(ADDRESS ^ 1 << bit, cell)] == []


def test_other_content_gets_another_nonce():
    contents = [(flipped(DATA, bit), ALL_VALID, True) for bit in range(128)]
    contents += [(DATA, valid, executable) for valid in (1, ALL_VALID) for executable in (True, False)]
    assert len({stored_nonce(SEALER.seal(ADDRESS, *content)) & 0x7FFF_FFFF for content in contents}) == len(contents)


@given(addresses, blocks, blocks)
def test_a_store_takes_its_nonce_from_the_old_tag_and_forbids_execution(address, before, after):
    old = SEALER.seal(address, *before)
    new = SEALER.reseal(address, old, after.data, after.valid)
    assert stored_nonce(new) == int.from_bytes(old[24:28], "little") | 1 << 31
    assert SEALER.open(address, new) == (after.data, after.valid, False)


def test_storing_the_same_value_changes_the_ciphertext():
    history = [SEALER.blank(ADDRESS)]
    for _ in range(500):
        history.append(SEALER.reseal(ADDRESS, history[-1], DATA, ALL_VALID))
    assert len({cell[:BLOCK] for cell in history}) == len(history)


def test_a_blank_cell_has_no_valid_byte():
    assert SEALER.open(ADDRESS, SEALER.blank(ADDRESS)) == (bytes(BLOCK), 0, False)


def test_a_sealer_shows_no_secret():
    shown = repr(vars(SEALER)) + repr(vars(SEALER._cipher))
    for secret in SECRET, KEY.derive("seal key", size=16), KEY.derive("seal nonce", size=8):
        assert repr(secret)[2:-1] not in shown


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SEALER.blank(8), "no block starts at 0x8"),
        (lambda: SEALER.blank(1 << 32), "no block starts"),
        (lambda: SEALER.seal(0, DATA[1:], 0, True), "16 bytes, not 15"),
        (lambda: SEALER.seal(0, DATA, 1 << 16, True), "validity bits"),
        (lambda: SEALER.open(0, DATA), "32 bytes, not 16"),
        (lambda: SEALER.reseal(0, DATA, DATA, 0), "32 bytes, not 16"),
    ],
)
def test_a_callers_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
