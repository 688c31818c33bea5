import sys

import pytest

import casehard
from bench.mutants import KINDS, mutants
from casehard.image.files import load
from casehard.model.proofs import ProofStatus
from casehard.proving import solver
from tests.support import as_json, casehard_command, manifest_of, patched, routine_address
from tests.support.programs import convert, cortex_m

# `keeper` holds r3 across a call, as compilers do where they know the callee. Each result goes to a device.
BODIES = {
    "main": "push {r4, lr}; ldr r4, =0x40001000; ldr r0, [r4]; bl keeper; str r0, [r4, #8]; strh r0, [r4, #12];"
    "movs r2, #1; ldr r0, [r4]; bl chooser;"
    "ldr r3, =table; ldr r3, [r3, r0, lsl #2]; blx r3; str r0, [r4]; pop {r4, pc}",
    "keeper": "push {r4, lr}; adds r3, r0, #7; bl leaf; adds r0, r0, r3; pop {r4, pc}",
    "leaf": "movs r2, #9; cmp r0, #100; bhi 1f; eors r0, r1; 1: bx lr",
    "chooser": "cmp r0, #1; bhi 3f; tbb [pc, r0]; 0: .byte (1f - 0b) / 2, (2f - 0b) / 2;"
    "1: movs r0, #21; bx lr; 2: movs r0, #22; 3: bx lr",
    # The table starts with no function, so the call through it keeps the label check.
    "pointed": "adds r0, #33; adds r0, #34; adds r0, #35; bx lr; .balign 4; table: .word 0, pointed, 0x600dda7a",
}
OPTIONS = casehard.Options(ram=[casehard.Range(0x2000_0000, 0x2002_0000)], stack=0x1000, isolation="mpu")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    original = cortex_m(folder / "original.elf", **BODIES)
    casehard.harden(original, folder / "hardened.elf", OPTIONS)
    return original, folder / "hardened.elf"


def changed(pair, output, before, after):
    (address,) = load(pair[1]).occurrences(bytes.fromhex(before))
    return pair[0], patched(pair[1], output / "changed.elf", {address: bytes.fromhex(after)})


def prove(images, **options):
    return casehard.prove(*images, second_opinion=False, **options)


def refutations(images):
    return [one for one in prove(images).unproved if one.standing is ProofStatus.REFUTED]


@pytest.mark.toolchain
def test_a_small_image_is_proved_whole(pair):
    document = as_json("prove", *pair, "--no-second-opinion")
    assert (document["command"], document["passed"], document["unproved"]) == ("prove", True, [])
    assert document["proved"] == document["blocks"] > 12


@pytest.mark.toolchain
@pytest.mark.parametrize(("program", "board"), [("handwritten", "m3"), ("idioms", "rv32")])
def test_the_corpus_is_proved(hardened, program, board):
    proof = prove(hardened(program, board))
    assert proof.passed
    assert proof.proved >= 0.99 * proof.blocks > 800


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ("0922", "0923", "r3 differs"),  # movs r2 to movs r3, which only the caller's caller misses
        ("4840", "0843", "r0 differs"),  # eors to orrs
        ("6428", "6528", "r0 differs"),  # the bound of a comparison, which only the solver tells apart
        ("44f8080e", "44f8040e", "the address of the store of 4"),
        ("24f80c0e", "04f80c0e", "a store of 1"),  # the width of an access to a device
        ("24f80c0e", "aff30080", "the original makes a store of 2"),
        ("44f8080e24f80c0e", "24f80c0e44f8080e", "the original makes a store of 4"),  # their order
        ("1620", "1720", "r0 differs"),  # in a case of the switch
        ("7ada0d60", "7ada0d61", "the data changed"),
    ],
)
def test_a_change_is_refuted(pair, tmp_path, before, after, reason):
    assert any(reason in one.reason for one in refutations(changed(pair, tmp_path, before, after)))


@pytest.mark.toolchain
def test_a_change_that_nothing_can_see_is_proved(pair, tmp_path):
    assert prove(changed(pair, tmp_path, "0922", "0a22")).unproved == ()  # r2 is dead


@pytest.mark.toolchain
def test_a_refutation_has_a_counter_example_and_exit_status_1(pair, tmp_path):
    images = changed(pair, tmp_path, "4840", "0843")
    example = refutations(images)[0].counter_example
    assert (example["original"], example["hardened"]) == (example["r0"] ^ example["r1"], example["r0"] | example["r1"])
    done = casehard_command("prove", *images, "--no-second-opinion")
    assert done.exit_code == 1
    assert "r0 differs\n    with " in done.stdout


@pytest.mark.toolchain
def test_a_lost_label_and_an_altered_routine_are_refuted(pair, tmp_path):
    places = {"pin": manifest_of(pair[1]).pins[0] - 4, "routine": routine_address(pair[1], "enter")}
    for subject, address in places.items():
        output = patched(pair[1], tmp_path / "changed.elf", {address: bytes.fromhex("7047")})
        assert subject in {one.subject for one in refutations((pair[0], output))}


@pytest.mark.toolchain
def test_a_check_that_always_fails_is_refuted(pair, tmp_path):
    (address,) = load(pair[1]).occurrences(bytes.fromhex("1620"))
    distance = routine_address(pair[1], "violation_call") - address - 4
    output = patched(
        pair[1], tmp_path / "changed.elf", {address: (0xE000 | distance >> 1 & 0x7FF).to_bytes(2, "little")}
    )
    assert abs(distance) < 2048
    assert "a check fails" in refutations((pair[0], output))[0].reason


@pytest.mark.toolchain
def test_each_kind_of_seeded_change_has_mutants(hardened):
    output = hardened("idioms", "rv32")[1]
    for kind in KINDS:
        mutant = next(mutants(output, kind, seed=0))
        assert load(output).read(mutant.address, len(mutant.code)) != mutant.code


@pytest.mark.toolchain
def test_a_time_out_is_unknown_and_can_miss_a_policy(pair, tmp_path, monkeypatch):
    images = changed(pair, tmp_path, "4840", "0843")
    monkeypatch.setattr(solver, "_answer", lambda question, seconds: solver.NoModel.TIMED_OUT)
    (policy := tmp_path / "policy.toml").write_text('version = 1\n[prove]\nshare = "99%"\n')
    proof = prove(images, policy=policy)
    assert (proof.passed, proof.refuted, proof.proved + proof.unknown) == (False, 0, proof.blocks)
    assert any("timed out" in one.reason and one.address in load(pair[0]).loaded[0] for one in proof.unproved)
    assert prove(images).passed


def test_the_solver_gives_up_in_time():
    from casehard.proving.terms import REGISTERS, make, negation

    a, b, c = REGISTERS[:3]
    sides = make("mul", a, make("mul", b, c)), make("mul", make("mul", a, c), b)
    hard = make("eq", make("divu", sides[0], make("or", b, c)), make("mulhu", sides[1], make("xor", a, sides[0])))
    tests = [
        hard,
        make("ltu", 0x1234_5678, make("mulhu", sides[1], make("xor", a, sides[0]))),
        negation(make("eq", a, b)),
    ]
    assert solver.Solver(0.001).model(tests) is solver.NoModel.TIMED_OUT


@pytest.mark.toolchain
def test_angr_reports_code_that_nobody_else_found(pair):
    from casehard.proving.second_opinion import code_only_angr_finds

    image = load(pair[0])
    starts = {name: address for address, name in image.function_names.items()}
    known = [casehard.Range(image.loaded[0].start, starts["leaf"]), casehard.Range(starts["chooser"], 1 << 32)]
    assert code_only_angr_finds(image, True, [starts["main"]], known)[0].start == starts["leaf"]


@pytest.mark.toolchain
def test_a_raw_original_is_accepted(pair, tmp_path):
    assert prove((convert(pair[0], "binary", tmp_path / "original.bin"), pair[1])).unproved == ()


@pytest.mark.toolchain
def test_bad_input_is_named(pair, sample, tmp_path):
    (policy := tmp_path / "policy.toml").write_text('version = 1\n[prove]\nshare = "101%"\n')
    cases = {
        "do not belong together": (sample, pair[1]),
        "swapped": pair[::-1],
        "time-out": (*pair, "--timeout", "nan"),
        "prove.share": (*pair, "--policy", policy),
        "text or json": (*pair, "--report", tmp_path / "proof.html"),
    }
    for message, words in cases.items():
        done = casehard_command("prove", *words)
        assert (done.exit_code, message in done.stderr) == (2, True), done.stderr


@pytest.mark.toolchain
def test_without_the_extra_it_says_how_to_install_it(pair, monkeypatch):
    monkeypatch.setitem(sys.modules, "angr", None)
    done = casehard_command("prove", *pair)
    assert (done.exit_code, ".[prove]" in done.stderr) == (2, True)
