"""Small images, linked from a few lines of assembly."""

import subprocess

_THUMB = ".syntax unified\n.thumb\n"
_TOOLS = {
    "armv7m": ("arm-none-eabi", ["-mcpu=cortex-m3"], _THUMB),
    "armv8m": ("arm-none-eabi", ["-march=armv8.1-m.main+pacbti"], _THUMB),
    "arm": ("arm-none-eabi", ["-march=armv7ve"], ".syntax unified\n.arm\n"),
    "aarch64": ("aarch64-linux-gnu", ["-march=armv8.5-a"], ""),
    "rv32": ("riscv64-unknown-elf", ["-march=rv32imac_zicsr", "-mabi=ilp32"], ""),
    "rv32im": ("riscv64-unknown-elf", ["-march=rv32im_zicsr", "-mabi=ilp32"], ""),
    "rv64": ("riscv64-unknown-elf", ["-march=rv64imac_zicsr", "-mabi=lp64"], ""),
}
BASE = 0x1000


def link(arch, source, output, *options):
    """Instructions are parted by `;` or by lines."""
    prefix, flags, prelude = _TOOLS[arch]
    emulation = ["-melf32lriscv"] if arch.startswith("rv32") else []
    unlinked = output.with_suffix(".o")
    subprocess.run([f"{prefix}-as", "-W", *flags, "-o", unlinked], input=f"{prelude}{source}\n", text=True, check=True)
    linker = [f"{prefix}-ld", *emulation, f"-Ttext={BASE:#x}", f"-e{BASE:#x}", "--no-warn-rwx-segments", "--no-relax"]
    subprocess.run([*linker, *options, unlinked, "-o", output], check=True)
    unlinked.unlink()
    return output


def functions(**bodies):
    return "".join(
        f".type {name}, %function\n{name}:\n{body}\n.size {name}, .-{name}\n" for name, body in bodies.items()
    )


def cortex_m(output, padding=0, **bodies):
    """Returns a whole image with a vector table.

    It starts in `main`, and an `svc` goes to `kernel_trap` if there is one.
    """
    trap = "kernel_trap" if "kernel_trap" in bodies else "fault"
    vectors = f".word 0x20008000, reset, fault, fault, 0, 0, 0, 0, 0, 0, 0, {trap}, 0, 0, 0, 0\n.space {padding}\n"
    code = functions(reset="bl main; b .", fault="b .", **{name: f"{body}; .ltorg" for name, body in bodies.items()})
    return link("armv7m", f"{vectors}{code}.bss\n.space 64", output, "-Ttext=0x08000000", "-Tbss=0x20000000")


def convert(image, kind, output, arch="armv7m"):
    """Converts an image to `kind`, which is one of objcopy's formats or "stripped"."""
    how = ["--strip-all"] if kind == "stripped" else ["-O", kind]
    subprocess.run([f"{_TOOLS[arch][0]}-objcopy", *how, image, output], check=True)
    return output
