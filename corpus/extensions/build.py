"""Compiles extensions, links them with the example host, and runs that under QEMU."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from corpus import debian, recipes
from corpus.boards import Run
from corpus.cache import made_once, stamp_of

FOLDER = Path(__file__).resolve().parent
POLICIES = FOLDER / "policies"
RUNTIME = FOLDER.parents[1] / "casehard/runtime/sfi/host"
VIOLATION, REFUSED = 86, 87  # the host's exit codes
RUNTIME_FLAGS = ("-O2", "-ffreestanding", "-mgeneral-regs-only")

_CACHE = recipes.CACHE / "extensions"
_GCC, _PICOLIBC = "aarch64-linux-gnu-gcc", Path("/usr/lib/picolibc/aarch64-linux-gnu")
_LINKERS = {"ld": "aarch64-linux-gnu-ld", "lld": "ld.lld"}
_NOT_LINUX = [f"-U{name}" for name in ("linux", "__linux", "__linux__", "unix", "__unix", "__unix__")]
_HOST_FLAGS = ("-Wall", "-Wextra", "-Werror", "-g", "-mno-outline-atomics", f"-I{RUNTIME}", f"-I{FOLDER / 'board'}")


def _tool(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout.strip()


@cache
def _compiler(name: str) -> tuple[str, ...]:
    """Returns a compiler's command. With their defaults, GCC's code is position-independent and clang's is not."""
    if name == "clang":
        return ("clang", "--target=aarch64-none-elf", "-isystem", f"{_PICOLIBC}/include")
    own = _tool(_GCC, "-print-file-name=include")
    return (_GCC, "-nostdinc", "-isystem", f"{_PICOLIBC}/include", "-isystem", own, *_NOT_LINUX)


def _cached(name: str, inputs: Iterable[Path], make: Callable[[Path], None]) -> Path:
    return made_once(_CACHE / f"{name}-{stamp_of([Path(__file__), *inputs])}", make)


def _compile(sources: Sequence[Path], output: Path, compiler: str, options: Sequence[str]) -> None:
    parts = [output.with_name(f"{source.name}.o") for source in sources]
    for source, part in zip(sources, parts, strict=True):
        _tool(*_compiler("gcc" if source.suffix == ".S" else compiler), *options, "-c", source, "-o", part)
    if len(parts) == 1:
        parts[0].rename(output)
        return
    _tool(_LINKERS["ld"], "-r", "-z", "noexecstack", *parts, "-o", output)
    for part in parts:
        part.unlink()


def compile_extension(program: str, compiler: str = "gcc", flags: str = "-O2") -> Path:
    """Returns one relocatable object. `program` is a file in programs/, `coremark` or `csmith-SEED`."""
    name = program.partition("-")[0]
    own = sorted(FOLDER.glob(f"programs/{name}.[cS]"))

    def make(folder: Path) -> None:
        sources, options = own, ["-idirafter", "/usr/include"]
        if name in ("coremark", "csmith"):
            shared, options = recipes.sources_of(program, folder)
            sources, options = [*shared, *own], [*options, "-Dmain=extension_main"]
        if name == "coremark":  # its simple port keeps pointers in 32 bits
            header = next(source for source in sources if source.stem == "core_portme").with_suffix(".h")
            (folder / header.name).write_text(re.sub(r"ee_u32 +ee_ptr_int", "size_t ee_ptr_int", header.read_text()))
            options = [f"-I{folder}", "-include", "stddef.h", *options]
        if not sources:
            raise ValueError(f"there is no program {program}")
        _compile(sources, folder / f"{name}.o", compiler, ["-w", *options, *flags.split()])

    shared_inputs = [Path(recipes.__file__), recipes.FIRMWARE / "fixed_clock.c"]
    inputs = [*own, *(FOLDER.glob("programs/*.h") if own else ()), *shared_inputs]
    return _cached(f"{program}-{compiler}{re.sub(r'[ /]', '', flags)}", inputs, make) / f"{name}.o"


def _part(name: str, sources: Iterable[Path], flags: Sequence[str], compiler: str = "gcc") -> Path:
    files = sorted(sources)
    headers = [*RUNTIME.glob("*.h"), *FOLDER.glob("*/*.h")]

    def make(folder: Path) -> None:
        _compile(files, folder / "part.o", compiler, [*_HOST_FLAGS, *flags])

    return _cached(name, [*files, *headers], make) / "part.o"


def compile_runtime(compiler: str = "gcc") -> Path:
    return _part(f"runtime-{compiler}", RUNTIME.glob("*.[cS]"), RUNTIME_FLAGS, compiler)


def link(
    objects: Sequence[Path], output: Path, host: str = "program", linker: str = "ld", runtime: str = "gcc"
) -> Path:
    """Links plain or confined objects with `host`, a file in hosts/. `runtime` is the compiler of the runtime."""
    board = _part("board", FOLDER.glob("board/*.[cS]"), ["-O2", "-mstrict-align"])
    main = _part(f"host-{host}", FOLDER.glob(f"hosts/{host}.[cS]"), ["-O2", f"-I{FOLDER / 'programs'}"])
    # The default build of picolibc copies memory by bytes, which would flatter every measurement.
    libraries = [_PICOLIBC / "lib/release" / name for name in ("libc.a", "libm.a", "libsemihost.a")]
    options = [
        "-static",
        "--gc-sections",
        "-z",
        "noexecstack",
        "-z",
        "max-page-size=4096",
        "-T",
        str(FOLDER / "board/board.ld"),
    ]
    group = ["--start-group", *map(str, libraries), _tool(_GCC, "-print-libgcc-file-name"), "--end-group"]
    _tool(_LINKERS[linker], *options, board, main, compile_runtime(runtime), *objects, *group, "-o", output)
    return output


@cache
def emulator() -> str:
    """Returns a QEMU that is new enough.

    7.2 keeps only two tags for each page, so it misses faults and raises false ones.
    """
    name = "qemu-system-aarch64"
    if int(re.findall(r"version (\d+)", _tool(name, "--version"))[0]) >= 8:
        return name
    return str(debian.unpacked("qemu", lambda _: ["qemu-system-arm"], "-backports") / "usr/bin" / name)


def run(
    elf: Path, argument: str = "none", cpu: str = "max", mte: bool = True, cores: int = 1, seconds: float = 30
) -> Run:
    """Instructions are counted only on one core. Two run truly in parallel."""
    command = [emulator(), "-M", f"virt,mte={'on' if mte else 'off'}", "-m", "256M", "-smp", str(cores)]
    command += ["-cpu", "max,pauth-impdef=on" if cpu == "max" else cpu, "-nic", "none"]
    command += ["-display", "none", "-serial", "none", "-monitor", "none", "-chardev", "stdio,id=console"]
    command += ["-semihosting-config", f"enable=on,chardev=console,arg={argument}", "-kernel", str(elf)]
    command += ["-icount", "shift=0,sleep=off"] if cores == 1 else []
    status: int | None
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds, check=False)
        # An unpacked QEMU complains of the installed one's modules, which matters only if nothing ran.
        status, printed = done.returncode, done.stdout or done.stderr
    except subprocess.TimeoutExpired as expired:
        status, printed = None, expired.stdout or b""
    output = printed.decode(errors="replace")
    ticks = re.search(r"ticks (\d+) x 1\n", output)
    return Run(status, output.replace(ticks[0], ""), int(ticks[1])) if ticks else Run(status, output, None)
