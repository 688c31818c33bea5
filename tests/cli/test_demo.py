import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from casehard.image.files import load
from corpus.build import build_sample
from tests.support import casehard_command, in_matrix

ROOT = Path(__file__).parents[2]


@pytest.mark.toolchain
def test_the_demo_shows_the_overflow_before_and_after():
    done = casehard_command("demo")
    before, after = done.stdout.split("before hardening")[1].split("after hardening")
    assert done.exit_code == 0
    assert "HIJACKED" in before
    assert "STOPPED" in after
    assert "HIJACKED" not in after


def test_the_demo_needs_no_other_program(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = casehard_command("demo")
    assert done.exit_code == 0
    assert "and verified" in done.stdout
    assert "install qemu-system-arm" in done.stdout


@pytest.mark.toolchain
def test_the_bundled_sample_is_what_the_corpus_builds(sample, tmp_path):
    build_sample(tmp_path / "fresh.elf")
    assert load(tmp_path / "fresh.elf").segments == load(sample).segments


@pytest.mark.toolchain
@pytest.mark.parametrize("source", ["wheel", in_matrix("git")])
def test_the_demo_runs_when_installed_elsewhere(source, tmp_path):
    def run(*command, folder=tmp_path):
        return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT / "casehard", checkout / "casehard", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, checkout)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", checkout)
        requirement = next((tmp_path / "dist").glob("*.whl"))
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Snapshot"]):
            run("git", *command, folder=checkout)
        requirement = f"git+{checkout.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python", "install", "-q", "--no-compile"]
    run(*pip, "-c", ROOT / "constraints.txt", requirement)
    shutil.rmtree(checkout)
    assert "STOPPED" in run(tmp_path / "venv/bin/casehard", "demo")
    assert list((tmp_path / "venv").rglob("casehard/py.typed"))
