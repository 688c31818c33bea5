import stat
import subprocess

import pytest

import casehard
from bench.enclaves.costs import coremark, round_trips
from casehard.policies.loading import load_policy
from corpus.boards import run
from corpus.build import build
from corpus.enclaves.system import join, link, policy_for
from tests.support import as_json, casehard_command
from tests.support.enclaves import KEEPERS

pytestmark = pytest.mark.toolchain


def attempt(folder, policy, kernel=None, output="out.elf"):
    (folder / "p.toml").write_text(policy)
    words = "-o", folder / output, "--policy", folder / "p.toml", "--key", folder / "device.key"
    return casehard_command("enclave", kernel or link("hostile", "rv32"), *words)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('ram = "0x80320000:64K"', 'ram = "0x80318000:64K"', "overlaps enclaves.tasks.e1.ram"),
        ('ram = "0x80320000:64K"', 'ram = "0x80600000:64K"', "uses RAM at 0x80320000"),
        ('ram = "0x80320000:64K"', 'ram = "0x80320000:32K"', "ends at 0x80330000, outside"),
        ('trusts = ["e2"]', "stack = 4096", "without harden"),
        ('ram = "0x80380000:4K"', 'ram = "0x80300000:4K"', "overlaps enclaves.monitor-ram"),
        ('ram = "0x80380000:4K"', 'ram = "0x80380002:4K"', "multiples of 4"),
        ('devices = ["0x02000000:4"]', 'devices = [\n"0x02000000:64K",\n]', "overlaps enclaves.mtimecmp"),
        ('trusts = ["e2"]', 'trusts = ["e22"]', "unknown enclave 'e22'"),
        ('between = ["e1", "e2"]', 'between = ["e1", "e1"]', "a name twice"),
        ('monitor-ram = "0x80300000:32K"', 'monitor-ram = "0x80300000:4K"', "needs at least 10304"),
        ('monitor-flash = "0x80100000:32K"', 'monitor-flash = "0x80100000:8K"', "needs at least"),
        ("[enclaves.kernel]", "pmp-entries = 5\n[enclaves.kernel]", "needs 6 PMP entries, and the core has 5"),
        ("semihosting = true", "key-address = 0x1000", "give no key file"),
    ],
)
def test_a_bad_policy_is_refused_with_its_line(tmp_path, old, new, problem):
    policy = policy_for("rv32", KEEPERS, sharing=(1, 2))
    line = policy[: policy.index(old)].count("\n") + (2 if new.startswith("pmp-entries") else 1)
    done = attempt(tmp_path, policy.replace(old, new))
    assert (done.exit_code, f"p.toml:{line}: enclaves." in done.stderr, problem in done.stderr) == (2, True, True), (
        done.stderr
    )
    assert [path.name for path in tmp_path.iterdir()] == ["p.toml"]


def test_images_that_do_not_suit_are_refused(tmp_path, besieged):
    policy, own = policy_for("rv32", KEEPERS), str(link("keeper", "rv32", 2))
    (tmp_path / "raw.bin").write_bytes(b"\x13\0\0\0" * 16)
    for image, problem in (
        (tmp_path / "raw.bin", "does not say where it loads"),
        (link("keeper", "rv64", 2), "it is for rv64"),
        (tmp_path / "missing.elf", "cannot read"),
        (besieged(), "already rewritten"),
    ):
        done = attempt(tmp_path, policy.replace(own, str(image)))
        assert (done.exit_code, "enclaves.tasks.e2.image" in done.stderr, problem in done.stderr) == (2, True, True)
    moved = attempt(tmp_path, policy.replace("0x80100000:32K", "0x80120000:32K"))
    assert "overlaps enclaves.monitor-flash" in moved.stderr
    assert "enclaves are for RISC-V" in attempt(tmp_path, policy, build("rtos", "m3")).stderr
    assert attempt(tmp_path, policy, besieged()).exit_code == 3
    assert "--" not in attempt(tmp_path, policy, tmp_path / "raw.bin").stderr
    own_pmp = attempt(tmp_path, policy, build("riscv_own-pmp", "rv32"))
    assert (own_pmp.exit_code, "in kernel, the kernel" in own_pmp.stderr) == (3, True)


def test_a_policy_that_repeats_an_enclave_keeps_its_other_keys(tmp_path):
    (tmp_path / "base.toml").write_text(policy_for("rv32", KEEPERS))
    again = '[enclaves.kernel]\nram = "0x80200000:512K"\n[enclaves.tasks.e2]\nimage = "new.elf"\nram = "0x1000:4K"\n'
    (tmp_path / "p.toml").write_text(f'version = 1\nextends = "base.toml"\n{again}')
    kernel, _, second, _ = load_policy(tmp_path / "p.toml").options.enclaves.parties
    assert (len(kernel.devices), second.ram.start, second.accepts, second.start) == (1, 0x1000, ("e1",), "kernel")


@pytest.mark.parametrize("board", ["rv32", "rv32im"])
def test_machine_mode_s_idioms_work_in_user_mode(board, tmp_path):
    """ld gives the segment of its .bss two megabytes. Without the extension C, its unimp is a write to a CSR."""
    kernel = build("riscv_idioms", board)
    joined = join(kernel, policy_for(board, [("neighbour", {})], "slice = 50"), tmp_path)
    before, after = run(kernel, board), run(joined, board)
    assert (after.status, after.output) == (0, before.output)


def test_a_task_starts_where_its_function_has_no_room_for_a_label(tmp_path):
    kernel = build("rtos_static", "rv32", "clang")
    joined = join(kernel, policy_for("rv32", [("vault", {})]), tmp_path)
    assert run(joined, "rv32", seconds=5).output == run(kernel, "rv32").output


def test_the_output_is_private_repeatable_and_may_be_hex(tmp_path):
    policy = policy_for("rv32", KEEPERS).replace('devices = ["0x02000000:4"]', "")
    done = attempt(tmp_path, policy, build("rtos", "rv32"), "out.hex")
    assert "kernel has a store to 0x02000000:0x4, which will fault" in done.stdout
    assert attempt(tmp_path, policy, build("rtos", "rv32")).exit_code == 0
    assert (tmp_path / "out.elf").read_bytes() == (tmp_path / "out.hex.elf").read_bytes()
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("out*")} == {0o600}
    assert {verdict["status"] for verdict in as_json("verify", tmp_path / "out.hex")["properties"]} == {"holds"}


def test_a_coarse_pmp_and_the_least_memory_suffice(tmp_path):
    policy = policy_for("rv32", KEEPERS, "grain = 4096\npmp-entries = 8").replace('0x02000000:4"', '0x02000000:4K"')
    assert run(join(link("hostile", "rv32"), policy, tmp_path), "rv32", "write").output == "HELD\n"
    least = policy_for("rv32", KEEPERS).replace("0x80300000:32K", "0x80300000:10304")
    assert run(join(link("hostile", "rv32"), least, tmp_path), "rv32", "forge").output == "HELD\n"


def test_the_other_commands_read_the_image(besieged, tmp_path):
    policy = besieged().with_name("system.toml").read_text() + '[require]\nenclave-isolation = "holds"\n'
    (tmp_path / "gate.toml").write_text(policy)
    assert as_json("check", besieged(), "--policy", tmp_path / "gate.toml")["passed"]
    assert not as_json("check", besieged(), "--policy", "hardened", status=1)["passed"]
    summary = as_json("gadgets", besieged())["summary"]
    assert summary["reachable"] == summary["found"] > 0
    assert "already rewritten" in as_json("inspect", besieged())["obstacles"][0]["reason"]
    with pytest.raises(casehard.RefusalError):
        casehard.harden(besieged(), tmp_path / "again.elf")


def test_the_header_is_plain_c_and_c_plus_plus(tmp_path):
    assert casehard_command("runtime", "enclaves", tmp_path).stdout.split() == [str(tmp_path / "casehard_enclave.h")]
    for language in ("c", "c++"):
        flags = "--target=riscv32", "-ffreestanding", "-Wall", "-Wextra", "-Werror", "-Wno-unused-function"
        subprocess.run(["clang", *flags, "-fsyntax-only", "-x", language, tmp_path / "casehard_enclave.h"], check=True)


def test_enclaves_cost_less_than_in_the_paper(tmp_path):
    for tick_rate, most_added in ((1000, 0.01), (12_500, 0.014)):
        _, task, enclave = coremark("rv32", tmp_path, tick_rate)
        assert 0 < enclave / task - 1 <= most_added
    costs, most = round_trips("rv32", tmp_path), {"mailbox": 2.80, "waiting": 2.40, "shared": 1.62, "queue": 1.01}
    assert all(0 < cost < most[way.partition("@")[0]] * costs["queue"] for way, cost in costs.items())


def test_a_policy_with_enclaves_is_never_passed_over(besieged, hardened, tmp_path):
    policy, (original, without_enclaves) = besieged().with_name("system.toml"), hardened("victim", "rv32")
    for command in ("verify", "check"):
        assert casehard_command(command, besieged(), "--policy", policy).exit_code == 0
        assert casehard_command(command, without_enclaves, "--policy", policy).exit_code == 1
    assert "casehard enclave" in casehard_command("harden", original, "-o", tmp_path / "out", "--policy", policy).stderr
    assert [casehard_command(command, besieged()).exit_code for command in ("run", "init")] == [2, 2]
