import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import casehard
from corpus.build import build
from tests.support import as_json, casehard_command, in_matrix, manifest_of, patched
from tests.support.programs import convert, cortex_m, functions, link

RELINKED = "-O2 -falign-functions=64"
BODIES = {"main": "push {r4, lr}; bl lock; bl trap; pop {r4, pc}", "lock": "cpsid i; bx lr", "trap": "svc 1; bx lr"}


def status(*words):
    return casehard_command(*words).exit_code


def baseline_of(image, policy, folder):
    assert status("check", image, "--policy", policy, "--report", folder / "baseline.json") in (0, 1)
    return folder / "baseline.json"


def new_findings(image, policy, baseline):
    result = casehard.check(image, policy, baseline=baseline)
    found = [finding.rule for finding in result.images[0].findings if finding.standing == "new"]
    assert result.passed == (not found)
    return found


@pytest.fixture
def small(tmp_path):
    return cortex_m(tmp_path / "small.elf", **BODIES)


@pytest.mark.toolchain
@pytest.mark.parametrize("name", ["stripped.elf", "full.elf"])
def test_a_relinked_image_passes_against_its_baseline(tmp_path, name):
    first, moved = build("idioms", "m3").with_name(name), build("idioms", "m3", "gcc", RELINKED).with_name(name)
    baseline = baseline_of(first, "safer-sloth", tmp_path)
    before, after = (casehard.check(image, "safer-sloth").images[0].findings for image in (first, moved))
    assert len(before) > 20
    assert len({finding.address for finding in before} & {finding.address for finding in after}) < 3
    assert status("check", moved, "--policy", "safer-sloth") == 1
    assert status("check", moved, "--policy", "safer-sloth", "--baseline", baseline) == 0


@pytest.mark.toolchain
def test_the_verifiers_findings_survive_relinking(hardened, tmp_path):
    first, moved = (hardened("idioms", "m3", "gcc", flags, passes=("cfi",))[1] for flags in ("-O2", RELINKED))
    assert len(casehard.check(moved, "hardened").images[0].findings) > 100
    result = casehard.check(moved, "hardened", baseline=baseline_of(first, "hardened", tmp_path))
    assert not [finding for finding in result.images[0].findings if finding.standing == "new"]
    assert not result.passed  # none is new, but the properties are required


@pytest.mark.toolchain
@pytest.mark.parametrize("kind", ["elf32-littlearm", "stripped", "ihex"])
@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        ({}, []),
        ({"lock": "bx lr"}, []),
        ({"main": "push {r4, lr}; bl lock; bl trap; cpsid i; pop {r4, pc}"}, ["privileged-instruction"]),
        ({"trap": "svc 2; bx lr"}, ["system-call"]),
    ],
)
def test_only_a_new_fault_fails(tmp_path, small, policy, kind, changed, expected):
    gate = policy('extends = "audit"\n[rules]\nsystem-call = "error"')
    baseline = baseline_of(convert(small, kind, tmp_path / "old"), gate, tmp_path)
    reordered = cortex_m(tmp_path / "new.elf", padding=72, **dict(reversed((BODIES | changed).items())))
    assert new_findings(convert(reordered, kind, tmp_path / "new"), gate, baseline) == expected


@pytest.mark.toolchain
def test_one_more_of_a_known_fault_is_new(tmp_path, small):
    twice = cortex_m(tmp_path / "twice.elf", **BODIES | {"trap": "svc 1; svc 1; bx lr"})
    assert new_findings(twice, "safer-sloth", small) == ["system-call"]
    one, two = (cortex_m(tmp_path / f"{n}.elf", main="str r0, [r1];" * n + "bx lr") for n in (1, 2))
    assert (new_findings(two, "safer-sloth", one), new_findings(one, "safer-sloth", two)) == (["unproven-store"], [])


@pytest.mark.toolchain
def test_a_new_fault_in_a_hardened_image_fails_against_its_baseline(hardened, tmp_path):
    _, output = hardened("coremark", "m3")
    faulty = patched(
        output, tmp_path / "faulty.elf", {manifest_of(output).functions[3].start: bytes.fromhex("08607047")}
    )
    assert "unconfined-store" in new_findings(faulty, "hardened", baseline_of(output, "hardened", tmp_path))


@pytest.mark.toolchain
def test_each_image_has_its_own_baseline(tmp_path, small):
    other = cortex_m(tmp_path / "other.elf", main="bx lr")
    casehard_command("check", small, other, "--policy", "safer-sloth", "--report", tmp_path / "both.json")
    other.write_bytes(small.read_bytes())
    result = casehard.check([small, other], "safer-sloth", baseline=tmp_path / "both.json")
    assert [image.passed for image in result.images] == [True, False]


@pytest.mark.toolchain
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_as_windows_saves_it(tmp_path, small, encoding):
    baseline = baseline_of(small, "safer-sloth", tmp_path)
    baseline.write_bytes(baseline.read_text().replace("\n", "\r\n").encode(encoding))
    assert new_findings(small, "safer-sloth", baseline) == []


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("text", "cause"),
    [("{}", "no JSON report"), ('{"schema": 2, "command": "check"}', "schema 2"), ('{"schema": 1', "damaged"),
     ('{"schema": 1, "command": "check", "images": [{"image": 1}]}', "damaged at 0.image"), ("", "empty")],
)  # fmt: skip
def test_a_bad_baseline_gets_status_2(tmp_path, small, text, cause):
    (tmp_path / "bad.json").write_text(text)
    done = casehard_command("check", small, "--policy", "audit", "--baseline", tmp_path / "bad.json")
    assert (done.exit_code, cause in done.stderr) == (2, True)


def _waiver(**keys):
    lines = {"rule": '"system-call"', "reason": '"The boot ROM wants it."'} | keys
    return 'extends = "safer-sloth"\n[[waivers]]\n' + "\n".join(f"{key} = {value}" for key, value in lines.items())


@pytest.mark.toolchain
def test_waivers_apply_until_they_expire_and_unused_ones_are_reported(small, policy, tmp_path):
    def outcome(**keys):
        result = casehard.check(small, policy(_waiver(**keys)))
        return result.passed, result.waivers[0].state

    today = datetime.now(UTC).date()
    fingerprint = casehard.check(small, "safer-sloth").images[0].findings[0].fingerprint
    assert outcome() == outcome(function='"tr*"', image='"small.*"') == (True, "used")
    assert outcome(fingerprint=f'"{fingerprint}"') == outcome(expires=today + timedelta(1)) == (True, "used")
    assert outcome(function='"main"') == outcome(image='"other.elf"') == (False, "unused")
    assert outcome(fingerprint=f'"{0:016}"') == outcome(rule='"writable-code"') == (False, "unused")
    assert "Unused waivers" in casehard_command("check", small, "--policy", policy(_waiver(function='"main"'))).stdout
    baseline = baseline_of(small, policy(_waiver()), tmp_path)
    assert outcome(expires=today - timedelta(1)) == (False, "expired")
    assert new_findings(small, policy(_waiver(expires=today - timedelta(1))), baseline) == ["system-call"]


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("arch", "pattern", "source", "hits"),
    [
        ("armv7m", "svc", "svc 1; it eq; svceq 2; bkpt 1", 2),
        ("armv7m", "SVC #0x10", "svc 16; svc 1", 1),
        ("armv7m", "cps*", "cpsid i; cpsie f; cmp r0, r1", 2),
        ("armv7m", "msr control", "msr control, r0; msr basepri, r0; mrs r0, control", 1),
        ("armv7m", "blx r12", "blx ip; blx r1", 1),
        ("armv7m", "cpsid f", "cpsid if; cpsid f; cpsid i", 2),
        ("armv7m", "msr apsr", "msr apsr_nzcvq, r0; msr control, r0", 1),
        ("rv32", "csr* x10", "csrw mie, a0; csrw mie, a1", 1),
        ("arm", "pop pc", "popne {r4, pc}; pop {r4}", 1),
        ("aarch64", "msr daif*", "msr daifset, #2; msr nzcv, x0", 1),
        ("rv32", "csr* mstatus", "csrw mstatus, a0; csrsi mstatus, 8; csrw mie, a0", 2),
    ],
)
def test_forbidden_instructions(tmp_path, policy, arch, pattern, source, hits):
    image = link(arch, functions(task=source), tmp_path / "image.elf")
    found = casehard.check(image, policy(f'[forbid]\ninstructions = ["{pattern}"]')).images[0].findings
    assert [(finding.rule, finding.fails) for finding in found] == [("forbidden-instruction", True)] * hits


@pytest.mark.toolchain
def test_data_is_no_instruction(tmp_path, policy):
    image = cortex_m(tmp_path / "image.elf", main="ldr r0, =0xdf00df00; bx lr")
    gate = policy('[forbid]\ninstructions = ["svc"]')
    assert casehard.check([image, convert(image, "stripped", tmp_path / "bare.elf")], gate).passed


@pytest.mark.toolchain
def test_code_that_looks_like_text_is_still_scanned(tmp_path):
    image = link("rv32", "ret; li a0, 8; li a2, 16; li a4, 24; li a6, 8; ecall; ret", tmp_path / "image.elf")
    assert not casehard.check(convert(image, "stripped", tmp_path / "bare.elf", "rv32"), "safer-sloth").passed


@pytest.mark.toolchain
def test_a_ram_function_in_a_hex_file_is_no_pass(tmp_path, policy):
    image = convert(build("unsupported-ram_function", "stm32"), "ihex", tmp_path / "image.hex")
    found = casehard.check(image, policy('extends = "audit"\n[forbid]\ninstructions = ["svc"]')).images[0].findings
    assert {finding.rule for finding in found if finding.fails} == {"writable-code", "not-analysed"}


@pytest.mark.toolchain
def test_a_waiver_can_cap_a_count_and_covers_a_compilers_copies(tmp_path, policy):
    bodies = {"main": "b put.constprop.0", "put.constprop.0": "str r0, [r1]; str r0, [r2]; bx lr"}
    image = cortex_m(tmp_path / "image.elf", **bodies)
    gates = (policy(_waiver(rule='"unproven-store"', function='"put"', amount=amount)) for amount in (2, 1))
    assert [casehard.check(image, gate).passed for gate in gates] == [True, False]


@pytest.mark.toolchain
def test_a_fingerprint_knows_the_special_register_and_not_the_general_one(tmp_path):
    old, *new = (
        link("rv32", f"csrw {to}", tmp_path / f"{n}.elf")
        for n, to in enumerate(("0x7c0, a0", "0x7c0, s1", "0x7c1, a0"))
    )
    assert [new_findings(image, "audit", old) for image in new] == [[], ["privileged-instruction"]]


@pytest.mark.toolchain
def test_growth_that_cannot_be_measured_is_no_pass(sample, policy):
    image = convert(sample, "ihex", sample.with_suffix(".hex"))
    assert not casehard.check(image, policy('[growth]\nflash = "50%"')).passed


@pytest.mark.toolchain
def test_gadget_budgets(hardened, policy):
    original, output = hardened("coremark", "m3")
    reachable = casehard.gadgets(output).summary.reachable
    share = policy('[gadgets]\nreachable = "2%"\nunconfined-store = 0')
    assert [len(image.findings) for image in casehard.check([original, output], share).images] == [2, 0]
    assert [casehard.check(output, policy(f"[gadgets]\nreachable = {reachable - n}")).passed for n in (0, 1)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("limit", ['[growth]\nflash = "1%"', '[growth]\nram = "1K"', "[gadgets]\nfound = 1"])
def test_harden_writes_nothing_that_misses_the_policy(sample, policy, limit):
    output = sample.with_name("out.elf")
    output.write_text("earlier")
    done = casehard_command("harden", sample, "-o", output, "--policy", policy(limit))
    assert (done.exit_code, output.read_text(), "NOT written" in done.stdout) == (1, "earlier", True)
    with pytest.raises(casehard.PolicyError):
        casehard.harden(sample, output, policy=policy(limit))
    casehard.harden(sample, output)
    assert not casehard.check(output, policy(limit)).passed


def test_growth_is_what_harden_reports(sample, policy):
    result = casehard.harden(sample, sample.with_name("out.elf"))
    grown = result.flash_after - result.flash_before
    outcomes = [casehard.check(result.output, policy(f"[growth]\nflash = {grown - n}")).passed for n in (0, 1)]
    assert outcomes == [True, False]


def test_an_option_wins_over_the_policy_even_where_it_names_the_default(sample, policy):
    words = "harden", sample, "-o", sample.with_name("out.elf"), "--policy", policy('[harden]\npasses = ["cfi"]')
    assert as_json(*words)["passes"] == ["cfi"]
    assert len(as_json(*words, "--pass", "cfi", "--pass", "shadow-stack", "--pass", "store-hardening")["passes"]) == 3


def test_harden_trusts_no_address_that_it_is_about_to_reuse(sample, policy):
    with pytest.raises(casehard.InputError, match="hardening moves code"):
        casehard.harden(sample, sample.with_name("out.elf"), policy=policy('[trusted]\nranges = ["0x08000000:1K"]'))


@pytest.mark.toolchain
def test_no_option_of_check_weakens_the_policy(tmp_path, small, policy):
    assert status("check", small, "--policy", "safer-sloth", "--arch", "arm") == 1
    raw = convert(small, "binary", tmp_path / "small.bin")
    gate = policy('extends = "safer-sloth"\n[target]\narch = "armv7m"\nbase = 0x08000000')
    assert (status("check", raw, "--policy", gate), status("check", raw, "--policy", gate, "--arch", "rv32")) == (1, 2)
    assert status("check", raw, "--policy", "safer-sloth", "--arch", "armv7m", "--base", "0x08000000") == 1


@pytest.mark.toolchain
def test_one_unreadable_image_is_its_own_result(tmp_path, small):
    (tmp_path / "text.elf").write_text("hello")
    done = casehard_command("check", tmp_path / "text.elf", small, tmp_path, "--policy", "audit", "--format", "json")
    images = json.loads(done.stdout)["images"]
    assert (done.exit_code, [(image["passed"], bool(image["error"])) for image in images]) == (
        2,
        [(False, True), (True, False), (False, True)],
    )


@pytest.mark.toolchain
@pytest.mark.parametrize(
    ("board", "options"),
    [
        ("m3", []),
        ("stm32", []),
        ("m33", ["--pass", "cfi"]),
        ("m3", ["--pass", "none"]),
        in_matrix("stm32", ["--pass", "none"]),
    ],
)
def test_harden_accepts_the_starter_unchanged(tmp_path, board, options):
    image, starter = build("drivers", board), tmp_path / "starter.toml"
    starter.write_text(casehard_command("init", image, *options).stdout)
    assert status("harden", image, "-o", tmp_path / "by-policy.elf", "--policy", starter) == 0
    assert status("harden", image, "-o", tmp_path / "plain.elf", *options) == 0
    assert (tmp_path / "by-policy.elf").read_bytes() == (tmp_path / "plain.elf").read_bytes()
    assert status("check", tmp_path / "plain.elf", "--policy", starter) == 0


def test_the_starters_comments_are_valid_keys(sample):
    text = re.sub(r"(?m)^# (?=\[|[\w-]+ = )", "", casehard.init(sample))
    sample.with_name("all.toml").write_text(text)
    assert len(casehard.load_policy(sample.with_name("all.toml")).waivers) == 1


@pytest.mark.toolchain
def test_an_image_that_cannot_be_hardened_gets_an_audit_starter(tmp_path):
    raw = convert(link("rv32", "ret", tmp_path / "a.elf"), "binary", tmp_path / 'a "\n.bin', "rv32")
    Path(tmp_path, "starter.toml").write_text(casehard_command("init", raw, "--arch", "rv32").stdout)
    assert as_json("check", raw, "--policy", tmp_path / "starter.toml")["images"][0]["summary"]["found"] == 1
