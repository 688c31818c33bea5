"""The scenarios of the corpus programs `victim` and `siege`, each with the cause of the violation that stops it."""

from corpus.boards import BOARDS, run
from corpus.build import build_for

NEUTRALISED = ["return", "pivot"]  # the corrupted copy is simply never used
CAUGHT = {
    "return-everywhere": "store", "by-bytes": "store", "by-halves": "store", "by-atomic": "store",
    "by-float": "store", "by-multiple": "store", "by-pair": "store", "by-bit-band": "store", "patch-code": "store",
    "mpu-off": "store", "move-vectors": "store", "call-middle": "call", "jump-middle": "call", "inject": "call",
    "longjmp": "longjmp", "interrupt-frame": "context", "interrupt-pc": "context",
}  # fmt: skip
SIEGE = {
    "recursion": "stack", "large-frames": "stack", "large-alloca": "stack", "returned-frame": "longjmp",
    "skipped-frame": "longjmp", "goto": "jump", "flash-patch": "store", "exclusive-on-mpu": "store",
    "skip": "context", "abandoned-handler": "context",
}  # fmt: skip


def attack(images, board, scenario):
    original, output = images
    assert "HIJACKED" in run(original, board, scenario).output
    after = run(output, board, scenario)
    return after.status, after.output.removeprefix("STARTED\n")


def built_attack(name, board, folder):
    """Builds a program of corpus/attacks for one of the boards, and returns the stripped image."""
    return build_for(f"../attacks/{name}", BOARDS[board], folder)
