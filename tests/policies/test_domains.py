"""What `check` and the other commands make of an image with domains."""

import pytest

import casehard
from casehard.model.domains import MODES
from corpus.domains.build import build
from corpus.domains.policy import policy_text
from tests.support import as_json, casehard_command
from tests.support.domains import UNSCANNED

pytestmark = pytest.mark.toolchain


def rules_found(image, policy):
    return [(finding.rule, finding.function) for finding in casehard.check([image], policy=policy).images[0].findings]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("program", ["plant", "threads"])
def test_safer_sloth_accepts_the_added_routines_and_the_kernel(confined, program, mode):
    _, output, policy = confined(program, mode, stripped=program == "threads")
    assert 'extends = "safer-sloth"' in policy.read_text()
    (image,) = as_json("check", output, "--policy", policy)["images"]
    assert (image["passed"], image["findings"]) == (True, [])
    assert {"system-call", "protection-write", "unproven-store", "open-domain"} <= set(image["rules"])


@pytest.mark.parametrize("mode", MODES)
def test_safer_sloth_finds_the_svc_of_a_task(confined, tmp_path, mode):
    _, output, policy = confined("unfit", mode, edits=UNSCANNED)
    (tmp_path / "scan.toml").write_text(f'extends = "safer-sloth"\n{policy.read_text()}')
    assert rules_found(output, tmp_path / "scan.toml") == [("system-call", "only_task")] * 3


def test_the_original_misses_the_policy(confined):
    original, _, policy = confined("plant")
    assert {rule for rule, _ in rules_found(original, policy)} >= {"domain-rules", "unproven-store"}


def test_safer_sloth_alone_does_not_know_the_kernel(confined):
    assert {rule for rule, _ in rules_found(confined("plant").output, "safer-sloth")} == {"not-analysed"}


def test_only_traps_do_without_the_condition_on_returns(confined):
    for mode in MODES:
        _, output, policy = confined("plant", mode)
        verdicts = {verdict.name: verdict for verdict in casehard.verify(output, policy=policy).properties}
        assert any("returns to its caller" in text for text in verdicts["domain-isolation"].conditions) == (
            mode == "mpu"
        )
        assert verdicts["return-integrity"].status == verdicts["store-confinement"].status == "fails"


def test_no_gadget_counts_as_out_of_reach(confined):
    _, output, policy = confined("plant", "traps", passes=["domains", "cfi"])
    summary = as_json("gadgets", output, "--policy", policy)["summary"]
    assert summary["reachable"] == summary["found"] > 0


@pytest.mark.parametrize("form", ["text", "sarif", "junit", "html"])
def test_each_format_reports_a_failure(confined, form):
    done = casehard_command("verify", confined("plant").output, "--format", form)
    assert done.exit_code == 1
    assert "domain-rules" in done.stdout


def test_inspect_locate_and_prove(confined):
    original, output, policy = confined("plant")
    assert casehard.inspect(original, policy=policy).obstacles == ()
    assert casehard.inspect(output, policy=policy).hardened
    start = casehard.verify(output, policy=policy).assumptions[-1].rpartition(" ")[2]
    assert "stop" in casehard_command("locate", output, start).stdout
    with pytest.raises(casehard.InputError, match="has domains"):
        casehard.prove(original, output)


def test_the_same_input_gives_the_same_bytes(confined, tmp_path):
    _, output, policy = confined("plant")
    casehard.harden(build("plant"), tmp_path / "output.elf", policy=policy)
    assert (tmp_path / "output.elf").read_bytes() == output.read_bytes()


def test_the_report_says_what_is_slow_lost_or_changed(confined, tmp_path):
    original, _, policy = confined("threads", "traps")
    notes = "\n".join(casehard.harden(original, tmp_path / "output.elf", policy=policy).notes)
    assert "0xe000ed04:0x4 by the exact check" in notes
    assert "of the 1560 bytes of its stack" in notes
    assert "when a task that is a handler calls: vPortValidateInterruptPriority" in notes


def test_the_report_names_a_variable_that_the_policy_forgot(tmp_path):
    (tmp_path / "policy.toml").write_text(policy_text("plant").replace('["readings", "settings"]', '["readings"]'))
    files = build("plant"), tmp_path / "output.elf"
    with pytest.raises(casehard.RefusalError, match=r"boot test.*violation `store`"):
        casehard.harden(*files, policy=tmp_path / "policy.toml")
    notes = casehard.harden(*files, casehard.Options(boot_test=False), policy=tmp_path / "policy.toml").notes
    assert [note.partition(", outside")[0] for note in notes if "outside its domains" in note] == [
        "the task sensor has code that writes setpoint"
    ]
