import subprocess
import sys
from pathlib import Path

PLUGIN = Path(__file__).parents[1] / "scripts/no_boolean_arithmetic.py"
REJECTED = ['["note"] * flag', '"s" * (count != 1)', "count * flag", "flag << 3", "(1, 2)[flag]", "[1, 2][:flag]"]
ACCEPTED = ['["note"] * count', "count << 3", "(1, 2)[count]", "{True: 1}[flag]", "sum([flag, not flag])"]


def test_mypy_rejects_a_boolean_as_a_multiplier_a_shift_or_an_index(tmp_path):
    body = "".join(f"    print({expression})\n" for expression in (*REJECTED, *ACCEPTED))
    (tmp_path / "sample.py").write_text(f"def sample(flag: bool, count: int) -> None:\n{body}")
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nplugins = {PLUGIN}\n")
    report = subprocess.run([sys.executable, "-m", "mypy", "sample.py"], cwd=tmp_path, capture_output=True, text=True)
    lines = {int(line.split(":")[1]) for line in report.stdout.splitlines() if line.endswith("[boolean-arithmetic]")}
    assert lines == set(range(2, 2 + len(REJECTED)))
