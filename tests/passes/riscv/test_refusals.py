"""What cannot be hardened is refused with its address, its cause and a remedy."""

import pytest

import casehard
from casehard import Range
from casehard.image.files import load
from corpus.build import build
from corpus.options import options_for
from tests.isa.riscv.binutils import listing
from tests.support import casehard_command, patched

pytestmark = pytest.mark.toolchain


def addresses_of(image, wanted):
    """Finds instructions by objdump's text, which is None for what it does not know."""
    return [address for address, code, text in listing(image.with_name("full.elf")) if wanted(code, text or "")]


def main_of(image):
    return next(symbol for symbol in load(image.with_name("full.elf")).symbols if symbol.name == "main")


def vendor_instruction():
    image = build("riscv_own-vendor", "rv32")
    main = main_of(image)
    custom = addresses_of(image, lambda code, _: len(code) == 4 and code[0] & 0x7F == 0x0B)
    [address] = [at for at in custom if main.value <= at < main.value + main.size]
    return image, address


def refusal_of(image, folder, *words):
    output = folder / "out.elf"
    output.write_text("earlier")
    done = casehard_command("harden", image, "-o", output, *words)
    assert (done.exit_code, output.read_bytes()) == (3, b"earlier")
    assert "remedy: " in done.stderr
    return done.stderr


@pytest.mark.parametrize("isolation", ["pmp", "checks"])
def test_a_vendor_instruction_is_refused_with_its_address_and_bytes(isolation, tmp_path):
    image, address = vendor_instruction()
    message = refusal_of(image, tmp_path, "--isolation", isolation)
    assert f"{address:#010x}" in message
    assert load(image).read(address, 4).hex(" ") in message


@pytest.mark.parametrize(("name", "code"), [("cm.push", "42b8"), ("cm.popret", "42be"), ("cm.mvsa01", "26ac")])
def test_zcmp_is_refused_by_name(name, code, tmp_path):
    image, address = vendor_instruction()
    with_zcmp = patched(image, tmp_path / "zcmp.elf", {address: bytes.fromhex(code + "0100")})
    message = refusal_of(with_zcmp, tmp_path)
    assert all(part in message for part in (f"{address:#010x}", name, "Zcmp"))


@pytest.mark.parametrize("program", ["riscv_own-pmp", "riscv_own-user"])
def test_under_the_pmp_the_firmware_may_not_program_it(program, tmp_path):
    image = build(program, "rv32")
    message = refusal_of(image, tmp_path, "--isolation", "pmp")
    assert "programs the PMP" in message
    assert "--isolation checks" in message
    assert any(f"{at:#010x}" in message for at in addresses_of(image, lambda _, text: text.startswith("csrw pmp")))


def test_under_the_pmp_the_firmware_may_not_enter_a_lower_mode(tmp_path):
    image, nop = build("riscv_own-user", "rv32"), bytes.fromhex("13000000")
    pmp_writes = addresses_of(image, lambda _, text: text.startswith("csrw pmp"))
    message = refusal_of(
        patched(image, tmp_path / "user.elf", dict.fromkeys(pmp_writes, nop)), tmp_path, "--isolation", "pmp"
    )
    assert "enters a lower mode" in message
    assert "--isolation checks" in message
    assert any(f"{at:#010x}" in message for at in addresses_of(image, lambda _, text: text == "mret"))


def test_a_pmp_plan_that_does_not_fit_is_refused_and_its_remedy_works(tmp_path):
    image, output = build("victim", "rv32"), tmp_path / "out.elf"
    devices = [Range(start, start + 0x1_0000) for start in range(0x0200_0000, 0x0B00_0000, 0x0100_0000)]
    with pytest.raises(casehard.RefusalError, match=r"(?s)needs \d+ PMP entries.*at most 16.*--isolation checks"):
        casehard.harden(image, output, options_for("rv32", devices=devices, isolation="pmp"))
    assert not output.exists()
    result = casehard.harden(image, output, options_for("rv32", devices=devices, isolation="checks"))
    assert set(devices) <= set(result.verification.writable)


def test_there_is_no_reset_action(tmp_path):
    with pytest.raises(casehard.InputError, match="no reset"):
        casehard.harden(build("victim", "rv32"), tmp_path / "out.elf", options_for("rv32", on_violation="reset"))
