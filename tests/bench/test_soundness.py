"""A short, seeded share of the comparison with the emulator, and broken verifiers that it must catch."""

import pytest

import casehard
from bench.soundness import comparison, manifests
from bench.soundness.__main__ import ORIGINALS
from bench.soundness.cores import CORES, Core
from casehard.verify import trusted
from casehard.verify.riscv import transfer as riscv
from casehard.verify.state import FrameState
from casehard.verify.thumb import transfer as thumb
from casehard.verify.thumb.walk import ThumbWalker


@pytest.mark.parametrize("core", CORES, ids=str)
def test_accepted_programs_stay_within_their_states(core):
    tally = comparison.compare(core, accepted=100)
    assert tally.differences == []
    assert tally.steps > 10 * tally.accepted
    assert tally.generated > tally.accepted


def _keeps_comparisons(write):
    def broken(self, instruction, written, results, state):
        compared = state.compared
        write(self, instruction, written, results, state)
        state.compared = state.compared or compared

    return broken


BROKEN = {
    "a comparison outlives its operands": ("armv7m", thumb.ThumbTransfer, "_write", _keeps_comparisons),
    "a leaf changes nothing": ("armv6m", ThumbWalker, "_clobbered_by", lambda _: lambda _self, _entry: 0),
    "the shadow below sp is kept": ("rv32", FrameState, "forget_shadow_below", lambda _: lambda _self, _offset: None),
    "a bit too many is clear": ("rv32", riscv, "_zeros", lambda zeros: lambda *both: 2 * zeros(*both)),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_transfer_function_is_caught(monkeypatch, name):
    arch, owner, attribute, breaking = BROKEN[name]
    monkeypatch.setattr(owner, attribute, breaking(getattr(owner, attribute)))
    (found,) = comparison.compare(Core(arch, "checks"), accepted=1000).differences
    monkeypatch.undo()
    assert comparison.compare(found.core, accepted=1, first=found.number).differences == []
    assert "function_0: 0x1000" in comparison.listing(found.core, found.number)


def hardened(name, folder):
    casehard.harden(
        ORIGINALS / f"{name}.elf", folder / "out.elf", casehard.Options(isolation="checks", boot_test=False)
    )
    return folder / "out.elf"


@pytest.mark.parametrize("name", ["bare-m0", "bare-rv32"])
def test_accepted_manifests_mean_what_the_routines_do(name, tmp_path):
    tally = manifests.compare(hardened(name, tmp_path), range(20))
    assert tally.differences == []
    assert 0 < tally.accepted < tally.edited


def test_a_verifier_that_lets_a_number_wrap_around_is_caught(monkeypatch, tmp_path):
    path = hardened("bare-m3", tmp_path)
    forger = manifests.Forger(path)
    windows = next(routine.parameters for routine in forger.manifest.routines if routine.name == "writable")
    devices = next(name for name, value in windows.items() if value == 0x4000_0000)
    number = next(n for n in range(20_000) if forger.edited(n)[1] == f"{devices} of writable is 0x100000000")
    assert manifests.compare(path, range(number, number + 1)).accepted == 0
    monkeypatch.setattr(trusted, "ADDRESS_SPACE", 1 << 64)
    (found,) = manifests.compare(path, range(number, number + 1)).differences
    assert "writable passes a store" in found
