"""Firmware that somebody else compiled, driven over its serial port after hardening."""

import os
import select
import subprocess
import time
from pathlib import Path

import pytest

import casehard
from casehard import Options, Range, RefusalError
from corpus.recipes import FIRMWARE

pytestmark = pytest.mark.toolchain

POLICIES = FIRMWARE.with_name("policies")
MICROPYTHON = "/usr/share/firmware-microbit-micropython/firmware.hex"
OPENSBI = "/usr/lib/riscv64-linux-gnu/opensbi/generic/fw_jump.elf"
U_BOOT = Path("/usr/lib/u-boot")


def converse(command, dialogue):
    """Talks to firmware under QEMU. Each step waits for some text, and then types a line."""
    command = f"{command} -nic none -display none -monitor none -serial stdio".split()
    heard, deadline = b"", time.monotonic() + 60
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as qemu:
        try:
            for awaited, line in dialogue:
                while awaited.encode() not in heard:
                    assert time.monotonic() < deadline, heard
                    assert qemu.poll() is None, heard
                    heard += os.read(qemu.stdout.fileno(), 4096) if select.select([qemu.stdout], [], [], 1)[0] else b""
                heard = heard.partition(awaited.encode())[2]
                for key in line:
                    qemu.stdin.write(key.encode())
                    time.sleep(0.01)
        finally:
            qemu.kill()


def test_micropython_with_all_three_passes(tmp_path):
    result = casehard.harden(MICROPYTHON, tmp_path / "out.hex", policy=POLICIES / "micropython.toml")
    assert result.check.passed
    assert any("flash at 0x0003bc00" in text for text in result.assumptions)
    assert any("fibre" in text for text in result.assumptions)
    part = "-M microbit -global nrf51-soc.flash-size=1048576 -global nrf51-soc.sram-size=65536"
    dialogue = [
        (">>> ", "[][0]\r"),
        ("IndexError", ""),
        (">>> ", "f = open('a', 'w'); f.write(str(7 ** 5)); f.close(); print(open('a').read() * 2)\r"),
        ("1680716807", ""),
    ]
    converse(f"qemu-system-arm {part} -device loader,file={tmp_path / 'out.hex'}", dialogue)


def test_opensbi_boots_u_boot(tmp_path):
    options = Options(passes=["cfi"], spare_flash=[Range(0x8006_0000, 0x8008_0000)])
    assert casehard.harden(OPENSBI, tmp_path / "out.elf", options).verification.passed
    command = f"qemu-system-riscv64 -M virt -bios {tmp_path / 'out.elf'} -kernel {U_BOOT}/qemu-riscv64_smode/uboot.elf"
    converse(command, [("autoboot", " "), ("=> ", "sbi\r"), ("Timer Extension", "")])


@pytest.mark.parametrize("board", ["qemu_arm", "qemu_arm64", "qemu-riscv64"])
def test_u_boot_moves_itself(board, tmp_path):
    with pytest.raises(RefusalError, match="moves itself"):
        casehard.harden(U_BOOT / board / "uboot.elf", tmp_path / "out.elf")
