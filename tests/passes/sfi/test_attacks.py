"""Each bug of the extension `buggy` has its effect when plain, and ends in a violation when confined."""

import re

import pytest

import casehard
from casehard.model.errors import RefusalError
from corpus.extensions.build import FOLDER, POLICIES, VIOLATION, compile_extension, run

# The cause, and where it is found: by the wrapper of that name, or by an exception at some `pc`.
MAIN = {
    "read_host": ("tag fault", "pc"),
    "write_host": ("tag fault", "pc"),
    "forge_tag": ("tag fault", "pc"),
    "after_grant": ("tag fault", "pc"),
    "read_extension": ("tag fault", "pc"),
    "call_host": ("bad jump", "pc"),
    "return_to_host": ("bad return", "pc"),
    "move_sp": ("bad sp", "pc"),
    "other_device": ("device out of bounds", "read32"),
}
VARIANTS = {
    "forge_top_byte": ("tag fault", "pc"),
    "forge_for_import": ("forged pointer", "memcpy"),
    "read_by_import": ("memory not held", "memcpy"),
    "write_by_import": ("memory not held", "memcpy"),
    "read_by_short_copy": ("tag fault", "pc"),
    "write_by_short_copy": ("tag fault", "pc"),
    "read_code": ("tag fault", "pc"),
    "call_extension": ("bad jump", "pc"),
    "overflow_stack": ("memory fault", "pc"),
    "device_directly": ("memory fault", "pc"),
    "memory_as_device": ("device out of bounds", "read32"),
    "register_host": ("bad callback", "request_interrupt"),
    "give_back_host": ("not granted", "packet_free"),
    "beyond_grant": ("tag fault", "pc"),
    "unterminated": ("memory not held", "log_value"),
    "steer_pointer": ("steered pointer", "bug_scribble"),
    "steer_size": ("steered pointer", "bug_scribble"),
    "steer_beyond_depth": ("steered pointer", "bug_scribble"),
    "steer_by_forgery": ("steered pointer", "bug_forge_packet"),
    "steer_onto_fields": ("steered pointer", "bug_scribble"),
    "free_host": ("bad free", "free"),
    "free_extension": ("bad free", "free"),
    "free_twice": ("bad free", "free"),
    "after_free": ("tag fault", "pc"),
    "before_block": ("tag fault", "pc"),
}
ATTACKS = MAIN | VARIANTS


def play(hosted, attack, **options):
    return run(hosted("attacks", "buggy", "vault", **options), attack)


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("attack", "compiler"), [*((attack, "gcc") for attack in ATTACKS), *((attack, "clang") for attack in MAIN)]
)
def test_attack_succeeds_plain_and_is_stopped_confined(hosted, attack, compiler):
    plain = play(hosted, attack, confined=False, compiler=compiler)
    assert (plain.status, plain.output) == (0, "breached\n")
    confined = play(hosted, attack, compiler=compiler)
    cause, place = ATTACKS[attack]
    assert re.fullmatch(rf"violation: {cause} \(buggy, {place}\b.*\)\n", confined.output)
    assert confined.status == VIOLATION


@pytest.mark.toolchain
@pytest.mark.parametrize("confined", [False, True])
def test_the_same_entries_work_when_used_as_meant(hosted, confined):
    done = play(hosted, "harmless", confined=confined)
    assert (done.status, done.output) == (0, "5 5 6 7070707070707 20 15 31\n")


def test_every_attack_of_the_host_is_played():
    assert set(re.findall(r"ATTACK\((\w+)\),", (FOLDER / "hosts/attacks.c").read_text())) == {"harmless", *ATTACKS}


@pytest.mark.toolchain
def test_direct_call_of_an_unlisted_function_is_refused(tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text(re.sub(r"(?m)^packet_free .*", "", (POLICIES / "buggy.toml").read_text()))
    with pytest.raises(RefusalError, match="packet_free"):
        casehard.harden(compile_extension("buggy"), tmp_path / "buggy.o", policy=policy)
