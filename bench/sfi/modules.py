"""Audits and rewrites modules of Debian's arm64 kernel, and loads the results in that kernel under QEMU."""

from __future__ import annotations

import argparse
import lzma
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import casehard
from casehard.image.object_reader import read_object
from casehard.image.object_writer import write_object
from casehard.rewriter.a64.lift import lift
from casehard.rewriter.a64.repack import repack, with_nops
from corpus import debian
from corpus.extensions.build import emulator

AUDITED = ("dummy", "null_blk")
LOADED = ("dummy", "configfs", "null_blk")  # each behind what it depends on
SECONDS = 120

_STEPS = {
    **{f"{name}.ko loads": f"insmod /{name}.ko" for name in LOADED},
    "their jump labels are switched": "echo 'module configfs +p; module null_blk +p' > /proc/dynamic_debug/control",
    "ftrace starts": "echo 'dummy_xmit null_queue_rq' > /trace/set_ftrace_filter"
    " && echo function > /trace/current_tracer",
    "the interface comes up": "ip link add probe type dummy && ip link set probe up && ip link show probe | grep ,UP",
    "it sends a packet": "ip address add 192.0.2.1/24 dev probe && ! ping -c1 -W1 192.0.2.2"
    " && test $(cat /sys/class/net/probe/statistics/tx_packets) -gt 0",
    "a disk is made through configfs": "mount -t configfs none /sys/kernel/config && cd /sys/kernel/config/nullb"
    " && mkdir disk && echo 1 > disk/memory_backed && echo 1 > disk/power && cd /",
    "it gives back what was written": "test -b /dev/disk && cat /busybox > /dev/disk && sync"
    " && echo 3 > /proc/sys/vm/drop_caches && head -c $(wc -c < /busybox) /dev/disk | cmp - /busybox",
    "ftrace has patched and seen both": "grep -q dummy_xmit /trace/trace && grep -q null_queue_rq /trace/trace",
    "a switched jump label prints": "cat /sys/kernel/config/nullb/features && dmesg | grep configfs_read_iter",
    "the modules unload": "rmdir /sys/kernel/config/nullb/disk && umount /sys/kernel/config"
    f" && rmmod {' '.join(reversed(LOADED))}",
    "the kernel has no complaint": "! dmesg | grep -E 'WARNING|BUG|Oops|Call trace|ftrace (bug|failed)'",
}
_PRELUDE = """#!/busybox sh
/busybox mkdir /bin /proc /sys /trace; /busybox --install -s /bin; export PATH=/bin
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev; mount -t tracefs none /trace
"""


def _kernel(archive: debian.Archive) -> list[str]:
    kernels = (name for name in archive.dependencies("linux-image-arm64") if name.startswith("linux-image-"))
    return [next(kernels)]


def _cpio(files: dict[str, bytes]) -> bytes:
    """Packs files in the format "newc", which the kernel unpacks as its first file system."""
    archive = bytearray()
    for number, (name, data) in enumerate([*files.items(), ("TRAILER!!!", b"")], 1):
        fields = (number, stat.S_IFREG | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
        for part in ("070701" + "".join(f"{field:08x}" for field in fields) + f"{name}\0").encode(), data:
            archive += part + bytes(-len(part) % 4)
    return bytes(archive)


def _module(root: Path, name: str, folder: Path) -> Path:
    """Copies one of the kernel's modules into the folder. Newer releases compress them."""
    packed = next(root.glob(f"**/{name}.ko*"))
    data, path = packed.read_bytes(), folder / f"{name}.ko"
    path.write_bytes(lzma.decompress(data) if packed.suffix == ".xz" else data)
    return path


def _audit(module: Path) -> Iterator[tuple[str, bool]]:
    functions = len(casehard.inspect(module).functions)
    yield f"inspect finds {functions} functions", functions > 0
    gadgets = casehard.gadgets(module).summary.found
    yield f"gadgets finds {gadgets}", gadgets > 0
    yield "verify says not-confined", [finding.rule for finding in casehard.verify(module).findings] == ["not-confined"]
    output = module.with_stem("output")
    notes = casehard.harden(module, output, casehard.Options(passes=())).notes
    is_signed = read_object(output.read_bytes()).is_signed
    yield "harden drops the signature, and says so", any("signature" in note for note in notes) and not is_signed


def boot(root: Path, modules: dict[str, bytes], steps: dict[str, str], folder: Path) -> str:
    """Returns what the console shows. The name of each step that succeeds is there, behind `passed:`."""
    script = _PRELUDE + "".join(f"{{ {command}; }} && echo 'passed: {name}'\n" for name, command in steps.items())
    tools = debian.unpacked("busybox-arm64", lambda _: ["busybox-static"], architecture="arm64")
    files = {"init": f"{script}poweroff -f\n".encode(), "busybox": next(tools.glob("**/bin/busybox")).read_bytes()}
    (folder / "initramfs").write_bytes(_cpio(files | modules))
    command = [emulator(), "-M", "virt,mte=on", "-cpu", "max,pauth-impdef=on", "-m", "512M", "-nic", "none"]
    command += ["-display", "none", "-serial", "stdio", "-monitor", "none", "-no-reboot"]
    command += ["-kernel", str(next(root.glob("boot/vmlinuz-*"))), "-initrd", str(folder / "initramfs")]
    command += ["-append", "console=ttyAMA0 quiet panic=-1"]
    try:
        shown = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS, check=False)
    except subprocess.TimeoutExpired as expired:
        return (expired.stdout or b"").decode(errors="replace")
    return (shown.stdout + shown.stderr).decode(errors="replace")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backports", action="store_true", help="take the newer kernel of Debian's backports")
    suffix = "-backports" * parser.parse_args().backports
    root = debian.unpacked(f"linux-arm64{suffix}", _kernel, suffix, "arm64")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        paths = {name: _module(root, name, folder) for name in LOADED}
        results = [(f"{name}.ko: {what}", held) for name in AUDITED for what, held in _audit(paths[name])]
        rewritten = {
            path.name: write_object(repack(lift(read_object(path.read_bytes())), with_nops)) for path in paths.values()
        }
        console = boot(root, rewritten, _STEPS, folder)
    results += [(f"with nops: {name}", f"passed: {name}" in console) for name in _STEPS]
    print(next(root.glob("boot/vmlinuz-*")).name)
    for what, held in results:
        print(f"{'ok' if held else 'FAILED':6} {what}")
    if failed := not all(held for _, held in results):
        print(console, file=sys.stderr)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
