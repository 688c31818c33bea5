import pytest

from casehard.model.evidence import Copy
from casehard.model.ranges import Range
from tests.support.boot_test import DEVICE, FLASH, RAM, STOP, address_of, booted, firmware

pytestmark = pytest.mark.toolchain


def test_calls_by_pointer_are_seen_and_returns_are_not(tmp_path):
    main = "bl step; ldr r0, =table; ldr r1, [r0]; add r1, r0; blx r1"
    image = firmware(tmp_path / "in.elf", data="table: .word step - .", main=f"{main}; {STOP}", step="bx lr")
    evidence = booted(image).evidence
    assert list(evidence.targets.values()) == [{address_of(image, "step")}]
    assert [span.size for spans in evidence.reads.values() for span in spans] == [4]  # the table, and no literal


def test_a_call_by_pointer_is_seen_behind_a_long_computation(tmp_path):
    busy = "ldr r4, =300000; 2: eors r6, r4; subs r4, #1; bne 2b"
    main = f"ldr r5, =first; 3: {busy}; blx r5; ldr r5, =second; b 3b"
    image = firmware(tmp_path / "in.elf", main=main, first="bx lr", second=STOP)
    assert list(booted(image).evidence.targets.values()) == [{address_of(image, name) for name in ("first", "second")}]


def test_copies_and_unpacked_pointers_are_seen(tmp_path):
    copy = "ldr r0, =table; ldr r1, =variable; movs r2, #16; 2: ldrb r3, [r0], #1; strb r3, [r1], #1; subs r2, #1"
    unpack = "bne 2b; ldr r0, [r0]; mvns r0, r0; str r0, [r1, #16]; push {lr}"
    data = 'table: .ascii "sixteen letters."\n.word -1 - (hidden - reset) - 0x08000049'
    image = firmware(tmp_path / "in.elf", data=data, main=f"{copy}; {unpack}; {STOP}", hidden="bx lr")
    boot = booted(image)
    table = next(boot.image.occurrences(b"sixteen"))
    assert boot.evidence.copies == (Copy(Range(table, table + 16), RAM.start),)
    assert {pointer & ~1 for pointer in boot.evidence.pointers} == {address_of(image, "hidden")}
    assert boot.evidence.ram_written[:2] == (Range(RAM.start, RAM.start + 16), Range(RAM.start + 32, RAM.start + 36))


def test_stores_to_flash_and_pages_that_a_device_is_given_are_seen(tmp_path):
    main = f"ldr r0, ={FLASH.start + 0x2000}; ldr r1, ={DEVICE}; str r0, [r1]; str r1, [r0, #0x800]; {STOP}"
    spans = booted(firmware(tmp_path / "in.elf", main=main)).evidence.flash_written
    assert [span.start - FLASH.start for span in spans] == [0x2000, 0x2800]


def test_a_task_and_its_stack_are_told_from_the_main_stack(tmp_path):
    frame = "ldr r0, =0x20002000; ldr r1, =task; ldr r2, =0x01000000; strd r1, r2, [r0, #24]; msr psp, r0"
    image = firmware(
        tmp_path / "in.elf",
        main=f"sub sp, #1000; bl leaf; svc 0; {STOP}",
        svc=f"{frame}; ldr r0, =0xfffffffd; bx r0",
        task=f"sub sp, #64; bl leaf; {STOP}",
        leaf="bx lr",
    )
    evidence = booted(image).evidence
    assert evidence.stacks == (Range(RAM.end - 1032, RAM.end), Range(0x2000_2020 - 64, 0x2000_2020))
    assert (evidence.tasks, evidence.handlers) == ({address_of(image, "task")}, {address_of(image, "svc")})
