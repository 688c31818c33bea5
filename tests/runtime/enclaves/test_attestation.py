import ctypes
import hashlib
import random
import re
import subprocess
from pathlib import Path

import pytest
from Crypto.Signature import eddsa

import casehard
from bench.enclaves.example import run_example
from casehard.runtime.enclaves.shipped import FOLDER, shipped
from casehard.sealing.attestation import public_key_of
from casehard.sealing.keys import read_key
from corpus.boards import run
from corpus.enclaves.system import join, link, policy_for
from scripts.build_monitor import build_monitor
from tests.support import as_json, casehard_command, in_matrix, patched
from tests.support.enclaves import boot_of

pytestmark = pytest.mark.toolchain

NONCE = bytes(range(32))
SIGNER = """
void sign(const uint32_t *seed, const void *text, size_t size, void *output) {
    struct signing_key key;
    struct signing signing = {0};
    expand_key(&key, seed);
    struct message message = {text, (char *)text + size / 2, size / 2, size - size / 2};
    while (!sign_further(&signing, &key, &message)) {}
    memcpy(output, &signing.signature, 64);
}
"""


def report_of(image, folder, board="rv64", extra=()):
    output = run(image, board, NONCE.hex(), extra=extra).output
    (folder / "report.bin").write_bytes(bytes.fromhex(re.search(r"report (\w+)", output)[1]))
    return folder / "report.bin"


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("device")
    image = join(link("app", "rv64"), policy_for("rv64", [("vault", {})]), folder)
    return image, report_of(image, folder), folder / "device.key"


def problems(report, device, nonce=NONCE, key=None):
    result = casehard.attest(report, device[0], nonce, key=key or device[2])
    assert result.passed == (not result.problems) == bool(result.caller)
    return " ".join(result.problems)


def test_the_manual_s_example_runs(tmp_path, capsys):
    run_example(tmp_path)
    assert "report.txt attests system.elf" in capsys.readouterr().out


def test_a_report_says_who_asked_and_who_runs(device):
    image, report, key = device
    found = as_json("attest", report, image, "--nonce", NONCE.hex(), "--key", key)
    assert (found["passed"], found["caller"], found["running"]) == (True, "kernel", ["kernel", "e1"])


def test_a_replayed_report_fails(device):
    assert "another nonce" in problems(device[1], device, nonce=NONCE[::-1])


@pytest.mark.parametrize(("part", "problem"), [(1, "e1 differs"), (0, "kernel differs"), (None, "another monitor")])
def test_one_changed_byte_on_the_device_fails(device, tmp_path, part, problem):
    boot = boot_of(device[0])
    end = boot.measured.end if part is None else boot.members[part].plan.flash.end - (12 if part == 0 else 0)
    changed = patched(device[0], tmp_path / "changed.elf", {end - 1: b"\x5a"})
    assert problem in problems(report_of(changed, tmp_path), device)


def test_no_byte_of_a_report_can_change(device, tmp_path):
    data = device[1].read_bytes()
    for at in range(len(data)):
        (tmp_path / "report").write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        if at < 16:
            with pytest.raises(casehard.InputError):
                problems(tmp_path / "report", device)
        elif at % 8 == 0:
            assert "not signed" in problems(tmp_path / "report", device)


def test_another_device_s_report_fails(device, tmp_path):
    other = join(link("app", "rv64"), device[0].with_name("system.toml").read_text(), tmp_path)
    assert "not signed" in problems(report_of(other, tmp_path), device)


@pytest.mark.parametrize("public_key", [bytes(32), b"\1" + bytes(31)])
def test_a_key_for_which_anybody_can_sign_attests_nothing(device, tmp_path, public_key):
    neutral, data = b"\1" + bytes(31), device[1].read_bytes()
    signature = neutral + bytes(32)
    (tmp_path / "forged").write_bytes(data[:96] + neutral + signature + data[192:-64] + signature)
    assert not casehard.attest(tmp_path / "forged", device[0], NONCE, public_key=public_key).passed


@pytest.fixture(scope="module")
def with_fuses(tmp_path_factory):
    """Gives an image for a part that holds its own key."""
    folder = tmp_path_factory.mktemp("fuses")
    (folder / "system.toml").write_text(policy_for("rv32", [("vault", {})], "key-address = 0x80400000"))
    assert casehard.enclave(link("app", "rv32"), folder / "system.elf", folder / "system.toml").public_key is None
    return folder / "system.elf"


def programmed(fuses):
    return "-device", f"loader,file={fuses},addr=0x80400000"


def test_a_part_that_is_provisioned_as_the_manual_says_is_attested(with_fuses, tmp_path):
    manual = (Path(casehard.__file__).parents[1] / "docs/enclaves.md").read_text()
    subprocess.run(["sh", "-ec", re.search(r"```sh\n(openssl.*?)```", manual, re.DOTALL)[1]], cwd=tmp_path, check=True)
    report = report_of(with_fuses, tmp_path, "rv32", programmed(tmp_path / "fuses.bin"))
    public_key = bytes.fromhex((tmp_path / "device.pub").read_text())
    assert casehard.attest(report, with_fuses, NONCE, public_key=public_key).passed


@pytest.mark.parametrize(
    "fuses",
    [bytes(32), in_matrix(b"\xff" * 32), in_matrix(bytes(range(1, 5)) + bytes(28))],
    ids=["zeros", "ones", "one word"],
)
def test_a_part_whose_key_was_never_programmed_starts_nothing(with_fuses, tmp_path, fuses):
    (tmp_path / "fuses.bin").write_bytes(fuses)
    done = run(with_fuses, "rv32", NONCE.hex(), seconds=1, extra=programmed(tmp_path / "fuses.bin"))
    assert (done.status, done.output) == (None, "")


@pytest.mark.parametrize(
    ("seed", "passes"),
    [(bytes(32), False), (b"\xff" * 32, False), (bytes(range(32)), True)],
    ids=["zeros", "ones", "programmed"],
)
def test_a_report_under_the_key_of_blank_fuses_is_refused(device, tmp_path, seed, passes):
    """Anybody can sign such a report. This one is a real report, whose certificate is signed anew."""
    key, data = eddsa.import_private_key(seed), device[1].read_bytes()
    signer, public_key = eddsa.new(key, "rfc8032"), key.public_key().export_key(format="raw")
    certificate = data.index(b"chdevice")
    vouched = data[certificate : certificate + 40] + public_key
    body = data[:certificate] + vouched + signer.sign(vouched) + data[certificate + 136 : -64]
    (tmp_path / "forged.bin").write_bytes(body + signer.sign(body))
    result = casehard.attest(tmp_path / "forged.bin", device[0], NONCE, public_key=public_key)
    assert (result.passed, "never programmed" in " ".join(result.problems)) == (passes, not passes)


@pytest.mark.matrix
def test_a_report_is_checked_against_an_image_with_another_key(device, tmp_path):
    image = join(link("app", "rv64"), policy_for("rv64", [("vault", {})]), tmp_path)
    assert image.read_bytes() != device[0].read_bytes()
    assert casehard.attest(device[1], image, NONCE, public_key=public_key_of(read_key(device[2]))).passed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_may_be_saved_from_a_console(device, tmp_path, encoding):
    (tmp_path / "report.txt").write_text(device[1].read_bytes().hex("\n", 32).upper() + "\r\n", encoding=encoding)
    assert problems(tmp_path / "report.txt", device) == ""


def test_what_is_no_report_is_bad_input(device, tmp_path):
    data, chance = device[1].read_bytes(), random.Random(1)
    for content in (
        b"",
        data.hex().encode() + b"zz",
        data + b"\0",
        *(data[: chance.randrange(len(data))] for _ in range(20)),
    ):
        (tmp_path / "report").write_bytes(content)
        done = casehard_command("attest", tmp_path / "report", device[0], "--nonce", NONCE.hex(), "--key", device[2])
        assert (done.exit_code, str(tmp_path / "report") in done.stderr) == (2, True)


def test_the_first_stage_s_cryptography_agrees_with_libraries(tmp_path):
    sources = sorted(FOLDER.glob("first_stage/*.c"))
    unit = "".join(f'#include "{path}"\n' for path in sources if path.stem not in ("first_stage", "bytes"))
    (tmp_path / "signer.c").write_text(unit + SIGNER)
    subprocess.run(
        ["clang", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC", "signer.c", "-o", "signer.so"],
        cwd=tmp_path,
        check=True,
    )
    library, chance, size_t = ctypes.CDLL(str(tmp_path / "signer.so")), random.Random(8032), ctypes.c_size_t
    for size in range(0, 300, 3):
        seed, text, output = chance.randbytes(32), chance.randbytes(size), ctypes.create_string_buffer(256)
        library.sign(seed, text, size_t(size), output)
        assert output.raw[:64] == eddsa.new(eddsa.import_private_key(seed), "rfc8032").sign(text)
        library.sha512_start(state := ctypes.create_string_buffer(256))
        library.sha512_add(state, text, size_t(size))
        library.sha512_finish(state, output, size_t(64))
        assert output.raw[:64] == hashlib.sha512(text).digest()

    prime = 2**255 - 19
    edges = [0, 1, 37, 38, prime - 1, prime, 2 * prime, 2**256 - 38, 2**256 - 1]
    for name, operation in (("add", int.__add__), ("subtract", int.__sub__), ("multiply", int.__mul__)):
        for one, other in ((one, other) for one in edges for other in edges):
            getattr(library, f"field_{name}")(output, one.to_bytes(32, "little"), other.to_bytes(32, "little"))
            library.field_normalize(output)
            assert int.from_bytes(output.raw[:32], "little") == operation(one, other) % prime


@pytest.mark.parametrize("arch", ["rv32", "rv64"])
def test_the_shipped_monitor_is_what_its_source_builds(arch):
    assert build_monitor(arch) == shipped(arch).code, "run `make monitor`"
