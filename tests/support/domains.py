import casehard
from casehard.image.files import load
from casehard.isa.layout import word
from casehard.isa.thumb.decode import decode
from casehard.isa.thumb.encode import render
from corpus.boards import run
from tests.support import VIOLATION, casehard_command

WRITTEN = (0, "WRITTEN")
UNSCANNED = (('extends = "safer-sloth"\n', ""),)  # an edit, for a task that the scan would reject


def stopped(cause):
    return VIOLATION, f"casehard: violation: {cause}"


def outcome(image, scenario, board="m3"):
    """Returns the status and the last line."""
    done = run(image, board, scenario)
    return done.status, done.output.strip().rpartition("\n")[2]


def instructions_of(path, name):
    """Returns each address and text, up to the function's first literal or its end."""
    image = load(path)
    symbol = next(symbol for symbol in image.symbols if symbol.name == name)
    address, end, found = symbol.value & ~1, (symbol.value & ~1) + symbol.size, {}
    literals = [symbol.value for symbol in image.symbols if symbol.name == "$d" and address < symbol.value < end]
    while address < min([end, *literals]):
        instruction = decode(image.read(address, 4))
        found[address] = render(instruction)
        address += instruction.size
    return found


def first(path, name, start):
    return next(address for address, text in instructions_of(path, name).items() if text.startswith(start))


def rejections(path, policy):
    found = casehard.verify(path, policy=policy)
    assert (found.passed, found.properties[-1].status) == (False, "fails")
    return {(finding.rule, finding.address) for finding in found.findings}


def flip(output, address, bits):
    return {address: word(load(output).number(address) ^ bits)}


def refusal(tmp_path, image, text, *words):
    (tmp_path / "policy.toml").write_text(text)
    done = casehard_command("harden", image, "-o", tmp_path / "out.elf", "--policy", tmp_path / "policy.toml", *words)
    assert not (tmp_path / "out.elf").exists()
    return done.exit_code, " ".join(done.stderr.split())
