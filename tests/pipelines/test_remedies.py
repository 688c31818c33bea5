"""`inspect` lists every obstacle at once. It and `init` print only a policy that they have tried."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

import casehard
from casehard import Options, Range
from casehard.model.errors import RefusalError
from casehard.pipelines import attempt
from tests.support import as_json, casehard_command
from tests.support.habits import RAM, assert_same, firmware
from tests.support.programs import cortex_m

PART = "STM32F405RG"
BODIES = {
    "main": "push {r4, lr}; bl rom; bl odd; bl bank; pop {r4, pc}",
    "rom": "ldr r0, =0x1fff1ff1; bx r0",
    "odd": "mcr p0, 0, r0, c0, c0, 0; bx lr",
    "bank": "ldr r0, =0x30000010; str r1, [r0]; bx lr",
}
FLASH_DRIVER = """
OPAQUE static void unlock(void) { WORD(0x40023c04) = 0x45670123; WORD(0x40023c04) = 0xcdef89ab; }
OPAQUE static void program(uint32_t address, uint32_t value) { WORD(address) = value; }
int main(void) { unlock(); program(0x080e0000, 7); return 0; }
"""
TIGHT = """
static volatile char samples[3400];
OPAQUE int get(void) { return samples[9]; }
int main(void) { return get() + 1; }
"""


def _policy(folder, lines):
    (folder / "policy.toml").write_text("\n".join(["version = 1", *lines]))
    return folder / "policy.toml"


@pytest.mark.toolchain
def test_the_lines_of_all_stages_come_at_once_and_work(tmp_path):
    image = cortex_m(tmp_path / "in.elf", **BODIES)
    report = as_json("inspect", image)
    keys = [obstacle["policy"].partition(" =")[0] for obstacle in report["obstacles"]]
    assert keys == ["[trusted] external", "[trusted] unhardened", "[target] ram"]
    assert (report["settled"], len(report["loses"])) == (True, 2)
    policy = _policy(tmp_path, report["policy"])
    assert casehard.harden(image, tmp_path / "out.elf", policy=policy).verification.passed
    assert "settle all of that" in casehard_command("inspect", image).stdout
    policy.write_text(casehard.init(image))
    assert casehard.harden(image, tmp_path / "out.elf", policy=policy).verification.passed


@pytest.mark.toolchain
def test_one_that_no_line_settles_says_so_and_hides_no_other(tmp_path):
    checksum = "ldr r0, =0x08000000; 1: ldr r1, [r0], #4; cmp r1, #0; bne 1b; bx lr"
    image = cortex_m(tmp_path / "in.elf", **BODIES | {"odd": checksum})
    found = casehard.inspect(image)
    assert [obstacle.policy is None for obstacle in found.obstacles] == [False, True, False]
    assert (found.settled, found.policy) == (False, ())
    assert "no policy settles this" in casehard_command("inspect", image).stdout


@pytest.mark.toolchain
def test_lines_with_which_the_output_does_not_boot_are_not_printed(tmp_path, monkeypatch):
    def refuse(*_):
        raise RefusalError(0, "in the boot test, it differs", "none")

    monkeypatch.setattr(attempt, "_booted", refuse)
    image = cortex_m(tmp_path / "in.elf", **BODIES)
    found = casehard.inspect(image)
    assert (found.settled, found.policy, found.obstacles[-1].reason) == (False, (), "in the boot test, it differs")
    assert tomllib.loads(casehard.init(image)).keys() == {"version", "extends", "target"}


@pytest.mark.toolchain
def test_a_flash_driver_keeps_all_five_properties(tmp_path):
    image, output = firmware(tmp_path, FLASH_DRIVER), tmp_path / "out.elf"
    options = Options(part=PART, ram=[Range(RAM, RAM + 0x2_0000)])
    found = casehard.inspect(image, options)
    assert (found.settled, found.loses) == (True, ())
    result = casehard.harden(image, output, options, policy=_policy(tmp_path, found.policy))
    assert [verdict.status for verdict in result.verification.properties] == ["holds"] * 5
    assert_same(tmp_path, output)


@pytest.mark.toolchain
def test_a_policy_that_drops_a_pass_says_so_first(tmp_path):
    image, ram = firmware(tmp_path, TIGHT, ram="4K"), f"{RAM:#x}:4K"
    report = as_json("inspect", image, "--ram", ram)
    assert report["policy"][0].startswith("# This loses return-integrity and context-integrity")
    assert tomllib.loads("\n".join(report["policy"])) == {"harden": {"passes": ["store-hardening", "cfi"]}}
    text = casehard_command("inspect", image, "--ram", ram).stdout
    assert text.index("below loses") < text.index("These policy lines")
    assert (
        casehard_command("init", image, "--ram", ram).stdout.splitlines()[1].startswith("# It loses return-integrity")
    )
    assert as_json("inspect", image)["policy"] == []  # the part may have more RAM


@pytest.mark.toolchain
def test_init_writes_the_part_and_leaves_its_memories_to_it(tmp_path):
    image, policy = firmware(tmp_path, TIGHT), tmp_path / "policy.toml"
    policy.write_text(casehard.init(image, Options(part=PART)))
    assert tomllib.loads(policy.read_text())["target"] == {"part": PART}
    casehard.harden(image, tmp_path / "by-policy.elf", policy=policy)
    casehard.harden(image, tmp_path / "by-option.elf", Options(part=PART))
    assert (tmp_path / "by-policy.elf").read_bytes() == (tmp_path / "by-option.elf").read_bytes()


def test_no_remedy_asks_for_the_source():
    """Looks at the text of each refusal that gives its remedy in place."""
    trees = (ast.parse(path.read_text()) for path in Path(casehard.__path__[0]).rglob("*.py"))
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call) and len(node.args) >= 3)
    remedies = [
        ast.unparse(call.args[2]) for call in calls if ast.unparse(call.func).endswith(("RefusalError", "refusal"))
    ]
    assert len(remedies) > 100
    assert [
        text for text in remedies if re.search(r"\b(build|link|inline) (it|this|the|with)\b|switch statement", text)
    ] == []
