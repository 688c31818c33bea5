"""The report bounds the instructions that run before the firmware's first, and a Kinetis's watchdog gets its turn."""

import re
from pathlib import Path

import pytest
import unicorn

import casehard
from casehard.emulation.boot_test.board import with_room_for
from casehard.emulation.boot_test.original import find_board, machine_for
from casehard.emulation.boot_test.trace import Outcome
from casehard.image.files import load
from casehard.model.ranges import Range
from corpus.boards import run
from corpus.options import options_for
from tests.support import as_json, casehard_command, manifest_of, routine_address
from tests.support.parts import firmware
from tests.support.programs import functions

STORED = Path(__file__).parents[1] / "released" / "0.1"
ORIGINALS = STORED / "originals"
SAVE = "stm r0!, {r4-r7}; mov r2, sp; mov r3, lr; stm r0!, {r2, r3}; movs r0, #0; bx lr"
JUMP = "ldm r0!, {r4-r7}; ldm r0!, {r2, r3}; mov sp, r2; movs r0, #1; bx r3"
WATCHDOG_UNLOCK = 0x4005_200E


def booted(original, output):
    """Returns how many instructions an emulator runs before the firmware's first, and when it writes which device."""
    manifest, image = manifest_of(output), load(output)
    options = casehard.Options(spare_ram=manifest.memory.ram)
    machine = machine_for(
        with_room_for(find_board(load(original), manifest.arch, options), image), image, 0, frozenset()
    )
    first, ran, writes = routine_address(output, "firmware_reset"), [], []

    def on_instruction(_unicorn, address, *_):
        if address == first:
            machine.end(Outcome.FINISHED, "starts the firmware")
        elif not machine.has_ended:
            ran.append(address)

    machine.on_event = lambda event: writes.append((len(ran), *event[1:3]))
    machine.cpu.hook(unicorn.UC_HOOK_CODE, on_instruction, Range(0, 1 << 32))
    for _ in range(100):
        if not machine.has_ended:
            machine.execute(10_000)
    assert machine.trace.ending.text == "starts the firmware"
    return len(ran), writes


@pytest.mark.parametrize(
    ("name", "words", "most"),
    [
        ("bare-m0", "", 60),
        ("bare-m3", "--isolation mpu", 200),
        ("kernel-m4f", "--ram 0x20000000:1M", 70),
        ("kernel-m33", "--isolation mpu --ram 0x38000000:1M", 250),
        ("kernel-rv32", "--isolation pmp --ram 0x80200000:1M", None),
        ("bare-rv64", "", 60),
        ("domains-m3", f"--policy {STORED / 'domains-mpu.toml'}", 200),
    ],
)
def test_the_bound_holds_and_is_close(name, words, most, tmp_path):
    original, output = ORIGINALS / f"{name}.elf", tmp_path / "out.elf"
    bound = as_json("harden", original, "-o", output, "--no-boot-test", *words.split())["cost"]["boot_instructions"]
    count, _ = booted(original, output)
    assert count <= bound <= count + 120
    assert most is None or count <= most


@pytest.mark.toolchain
def test_a_stub_that_wipes_the_shadow_first_unlocks_a_kinetis_watchdog(tmp_path):
    saves = "ldr r0, =variable; bl save; cbnz r0, 1f; ldr r0, =variable; bl jump; 1: movs r0, #0"
    original, output = firmware(tmp_path, saves, more=functions(save=SAVE, jump=JUMP)), tmp_path / "out.elf"
    done = casehard_command("harden", original, "-o", output, "--part", "MK64FN1M0", "--stack", "4K")
    count, writes = booted(original, output)
    bound = int(re.search(r"start-up +at most ([\d,]+) instructions", done.stdout)[1].replace(",", ""))
    assert 1500 < count <= bound <= count + 120
    assert [write[1:] for write in writes] == [
        (WATCHDOG_UNLOCK, 0xC520),
        (WATCHDOG_UNLOCK, 0xD928),
        (0x4005_200A, 0x10),
    ]
    assert writes[-1][0] < 16


@pytest.mark.toolchain
@pytest.mark.parametrize("board", ["m3", "m0"])
def test_what_a_reset_leaves_in_the_table_of_tasks_counts_for_nothing(board, tmp_path):
    original, output, junk = ORIGINALS / f"kernel-{board}.elf", tmp_path / "out.elf", tmp_path / "junk"
    casehard.harden(original, output, options_for(board, stack=2048, boot_test=False))
    table = manifest_of(output).memory.tasks.table
    junk.write_bytes((0x2000_0004).to_bytes(4, "little") * (table.size // 4))  # every row is taken
    clean = run(output, board)
    stale = run(output, board, seconds=5, extra=("-device", f"loader,file={junk},addr={table.start},force-raw=on"))
    assert (clean.status, stale.status, stale.output) == (0, 0, clean.output)
