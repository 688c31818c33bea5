"""Tiny firmware at any addresses. It exits with the status that `main` returns in r0."""

import subprocess

import casehard
from tests.support.programs import functions, link

_EXIT = "ldr r1, =status; ldr r2, =0x20026; str r2, [r1]; str r0, [r1, #4]; movs r0, #0x20; bkpt #0xab; b ."
_RESET = f"movs r0, #0; bl main; {_EXIT}"


def firmware(folder, main, flash=0, ram=0x2000_0000, size=0x4000, more="", options=(), first="reset"):
    """Builds an image whose reset vector leads to `first`. `more` is further source, and `options` are the linker's."""
    vectors = f".word {ram + size}, {first}, fault, fault, fault, fault, fault, 0, 0, 0, 0, fault, 0, 0, fault, fault\n"
    code = functions(reset=f"{_RESET}; .ltorg", fault="b .", main=f"push {{r4, lr}}; {main}; pop {{r4, pc}}; .ltorg")
    source = f"{vectors}{code}{more}\n.bss\nstatus: .space 8\nvariable: .space 56"
    return link("armv7m", source, folder / "in.elf", f"-Ttext={flash:#x}", f"-Tbss={ram:#x}", *options)


def through_pointer(address, value=7):
    """Stores the value where no analysis can tell, and reads it back."""
    hide = f"ldr r0, =variable; ldr r1, ={address}; str r1, [r0]; ldr r1, [r0]"
    return f"{hide}; movs r2, #{value}; str r2, [r1]; ldr r0, [r1]"


def hardened(image, policy=None, **options):
    """Returns the output's path, and the result."""
    output = image.with_name("out.elf")
    return output, casehard.harden(image, output, casehard.Options(on_violation="semihost", **options), policy=policy)


def policy_file(folder, text):
    path = folder / "policy.toml"
    path.write_text(f"version = 1\n{text}\n")
    return path


def status(image, machine, *more):
    command = ["qemu-system-arm", "-M", machine, "-nic", "none", "-display", "none", "-serial", "none"]
    command += ["-monitor", "none", "-semihosting", "-no-reboot", "-device", f"loader,file={image}", *more]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=False).returncode
