import ast
import importlib
import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from corpus.build import build
from corpus.recipes import CACHE

ROOT = Path(__file__).parents[1]
PACKAGE, TESTS = ROOT / "casehard", ROOT / "tests"
PAGE = (ROOT / "docs/architecture.md").read_text()
MAKEFILE = (ROOT / "Makefile").read_text()


def test_the_page_lists_the_folders_in_the_order_of_their_layers():
    rows = re.findall(r"^\| (`.*?) \|", PAGE.partition("\n## ")[0], re.MULTILINE)
    listed = [name for row in rows for name in re.findall(r"`(\w+)`", row)]
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    assert listed == contracts[0]["layers"]
    assert set(listed) == {path.stem for path in (ROOT / "casehard").glob("[a-z]*") if path.suffix in ("", ".py")}


def test_the_manual_names_every_make_target():
    targets = set(re.search(r"\.PHONY: (.*)", MAKEFILE)[1].split())
    assert targets - {"toolchains", "python-tools", "npm", "demo"} == set(re.findall(r"`make ([\w-]+)`", PAGE))


def test_the_test_folders_mirror_the_package():
    folders = {path.parent.relative_to(TESTS) for path in TESTS.rglob("test_*.py")}
    others = {str(folder) for folder in folders if not (PACKAGE / folder).is_dir()}
    assert others == {"bench", "released", "threat_model"}


def imported_by(path):
    """Yields the full name of each module and each name that a file imports."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module or ''}.{alias.name}" for alias in node.names)


def imports_matching(pattern, folder):
    found = ((str(path.relative_to(ROOT)), name) for path in folder.rglob("*.py") for name in imported_by(path))
    return [(path, name) for path, name in found if re.search(pattern, name)]


def test_no_test_module_is_imported():
    assert imports_matching(r"(^|\.)(test_|conftest)", TESTS) == []


def test_the_corpus_needs_neither_benchmarks_nor_tests():
    assert imports_matching(r"^(bench|tests)\b", ROOT / "corpus") == []


def test_the_verifier_holds_no_assembly_c_or_binary_file():
    files = [path for path in (PACKAGE / "verify").rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert files
    assert [path for path in files if path.suffix not in (".py", ".toml", ".tsv")] == []


@pytest.mark.parametrize("module", re.findall(r"python -m ((?:bench|corpus|scripts)\.[\w.]+)", MAKEFILE))
def test_the_module_of_each_make_target_imports(module):
    is_package = hasattr(importlib.import_module(module), "__path__")
    program = importlib.import_module(f"{module}.__main__" if is_package else module)
    assert 'if __name__ == "__main__":' in inspect.getsource(program)


def test_a_test_without_the_marker_cannot_use_the_toolchain():
    with pytest.raises(pytest.fail.Exception, match="arm-none-eabi-gcc must carry"):
        subprocess.run(["arm-none-eabi-gcc", "--version"], check=True)
    with pytest.raises(pytest.fail.Exception, match=r"stripped\.elf must carry"):
        (CACHE / "stripped.elf").read_bytes()
    with pytest.raises(pytest.fail.Exception, match="victim-m3-gcc-O2 must carry"):
        build("victim")
    in_a_child = [sys.executable, "-c", "import shutil; print(shutil.which('qemu-system-arm'))"]
    assert subprocess.check_output(in_a_child, text=True) == "None\n"
