"""Small firmware in assembly that prints its results, so that it can be run before and after hardening."""

import subprocess

import casehard
from casehard.image.files import load
from casehard.rewriter.lifters import lift
from corpus.boards import run
from tests.support.programs import functions, link

STACK_TOP = 0x2000_8000
# Each core, with the isolations that it has.
WIDE = [("armv7m", "mpu"), ("armv7m", "checks")]
EVERY_CORE = [("armv7m", "mpu"), ("armv6m", "checks")]
_OUTPUT = {
    "show": "push {r0-r4, lr}; movs r4, r0; movs r2, #8;"  # prints r0 in hexadecimal
    "1: lsrs r1, r4, #28; lsls r4, r4, #4; ldr r3, =digits; adds r1, r1, r3; movs r0, #3; bkpt 0xab;"
    "subs r2, #1; bne 1b; ldr r1, =digits + 16; movs r0, #3; bkpt 0xab; pop {r0-r4, pc}",
    "finish": "movs r0, #0x18; ldr r1, =0x20026; bkpt 0xab; b .",
}


def firmware(folder, arch="armv7m", data="", fault="b .", pendsv="b .", base=0, **bodies):
    """Builds firmware that starts in `reset`, or else in `main`.

    `data` follows the code, and `variables` is 256 bytes of RAM.
    """
    bodies = {"reset": "bl main; bl finish", **bodies, **_OUTPUT, "fault": fault, "pendsv": pendsv}
    code = functions(**{name: f"{body}; .ltorg; .balign 4" for name, body in bodies.items()})
    source = f"""
        {".cpu cortex-m0" if arch == "armv6m" else ""}
        .word {STACK_TOP}, reset, fault, fault, 0, 0, 0, 0, 0, 0, 0, fault, 0, 0, pendsv, fault
        {code}
        digits: .ascii "0123456789abcdef "
        .balign 4
        {data}
        .bss
        variables: .space 256"""
    return link("armv7m", source, folder / "symbols.elf", f"-Ttext={base:#x}", "-Tbss=0x20000000")


def stripped(image):
    output = image.with_name("original.elf")
    subprocess.run(["arm-none-eabi-strip", image, "-o", output], check=True)
    return output


def address_of(image, name):
    return next(symbol.value & ~1 for symbol in load(image).symbols if symbol.name == name)


def lifted(image, arch="armv7m", evidence=None):
    """Returns the program that is found with no symbols, and with no boot test unless `evidence` stands for one."""
    return lift(load(stripped(image)), arch, evidence=evidence)


def hardened(image, isolation="mpu", **options):
    output = image.with_name("hardened.elf")
    memory = {"ram": [casehard.Range(0x2000_0000, 0x2001_0000)], "stack": 0x1000, "isolation": isolation}
    result = casehard.harden(stripped(image), output, casehard.Options(**memory | options))
    assert len(result.passes) == 3
    return output


def printed(image):
    done = run(image, "m3", seconds=5)
    assert done.status == 0
    return [int(word, 16) for word in done.output.split()]


def assert_prints(image, expected, isolation="mpu", boot_test=False):
    """Checks the output before and after hardening. Without the boot test, the lifter has only the image to go by."""
    assert printed(image) == expected
    output = hardened(image, isolation, boot_test=boot_test)
    assert printed(output) == expected
    return output
