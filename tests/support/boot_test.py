"""Tiny images with handlers, and their runs."""

import casehard
from casehard.emulation.boot_test.trace import Kind
from casehard.model.ranges import Range
from casehard.pipelines.common import open_subject
from tests.support.programs import functions, link

FLASH, RAM, DEVICE = Range(0x0800_0000, 0x0801_0000), Range(0x2000_0000, 0x2000_8000), 0x4000_0000
OPTIONS = casehard.Options(flash=[FLASH], ram=[RAM], stack=2048)
RISCV_OPTIONS = casehard.Options(flash=[Range(0x1000, 0x10000)], ram=[Range(0x8000_0000, 0x8000_8000)], stack=2048)
TICKING = "ldr r0, =0xe000e010; movs r1, #7; str r1, [r0]"
STOP = "1: b 1b"
_SLOTS = {"hard_fault": 3, "svc": 11, "pendsv": 14, "systick": 15, "irq0": 16, "irq1": 17}


def write(value):
    """Shows a register or a number to the first device. It takes r2 and r3."""
    return f"{'ldr r3, =' if isinstance(value, int) else 'mov r3, '}{value}; ldr r2, ={DEVICE}; str r3, [r2]"


def firmware(path, data="", **bodies):
    """Builds a tiny image. A function that is named like a slot of the vector table is its handler."""
    handlers = {slot: name for name, slot in _SLOTS.items() if name in bodies}
    vectors = ", ".join("0" if slot in (7, 8, 9, 10, 13) else handlers.get(slot, "fault") for slot in range(2, 18))
    code = functions(reset="bl main; b .", fault="b .", **{name: f"{body}; .ltorg" for name, body in bodies.items()})
    source = f".word {RAM.end}, reset, {vectors}\n{code}.balign 4\n{data}\n.bss\nvariable: .space 64"
    return link("armv7m", source, path, f"-Ttext={FLASH.start:#x}", f"-Tbss={RAM.start:#x}")


def riscv_firmware(path, arch="rv32", **bodies):
    code = functions(start="li sp, 0x80008000; call main; j .", **bodies)
    return link(arch, f"{code}.bss\nvariable: .space 64", path, "-Tbss=0x80000000")


def booted(image, options=OPTIONS):
    subject = open_subject(image, options)
    return subject.boot_runs.boot(subject.options)


def written(run):
    return [event.value for event in run.trace.events if event.kind is Kind.WRITE and event.place == DEVICE]


def address_of(image, name):
    return next(at for at, found in open_subject(image, OPTIONS).image.function_names.items() if found == name)
