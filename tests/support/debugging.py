import shlex
import subprocess

from corpus.boards import BOARDS

_NAMES = """
def names():
    found, frame = [], gdb.newest_frame()
    while frame is not None and len(found) < 30:
        if frame.type() != gdb.INLINE_FRAME:
            found.append(frame.name() or "?")
        frame = frame.older()
    print("STACK", *found)
"""


def backtraces(image, board_name, script, folder, seconds=60):
    """Runs Python in gdb, with QEMU at the other end of a pipe. Each `names()` gives one list of functions."""
    board, raw = BOARDS[board_name], folder / "flash.bin"
    subprocess.run([board.tool("objcopy"), "-O", "binary", image, raw], check=True)
    qemu = ["timeout", str(seconds), *board.emulator(), "-display", "none", "-serial", "none", "-monitor", "none"]
    qemu += ["-nic", "none", "-S", "-gdb", "stdio", "-chardev", "null,id=console"]
    qemu += ["-semihosting-config", "enable=on,target=native,chardev=console,arg=none"]
    qemu += ["-device", f"loader,file={raw},addr={board.flash:#x},force-raw=on"]
    (folder / "script.py").write_text(_NAMES + script)
    commands = [f"target remote | exec {shlex.join(qemu)}", f"source {folder / 'script.py'}", "kill"]
    gdb = ["gdb-multiarch", "-batch", "-nx", "-iex", "set debuginfod enabled off", image]
    gdb += [word for command in commands for word in ("-ex", command)]
    done = subprocess.run(gdb, capture_output=True, text=True, timeout=seconds, check=False)
    assert "Traceback" not in done.stderr, done.stderr
    return [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("STACK")]
