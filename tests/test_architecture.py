import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text()


def test_the_page_lists_the_folders_in_the_order_of_their_layers():
    rows = re.findall(r"^\| (`.*?) \|", PAGE.partition("\n## ")[0], re.MULTILINE)
    listed = [name for row in rows for name in re.findall(r"`(\w+)`", row)]
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    assert listed == contracts[0]["layers"]
    assert set(listed) == {path.stem for path in (ROOT / "casehard").glob("[a-z]*") if path.suffix in ("", ".py")}


def test_the_manual_names_every_make_target():
    targets = set(re.search(r"\.PHONY: (.*)", (ROOT / "Makefile").read_text())[1].split())
    assert targets - {"toolchains", "npm", "demo"} == set(re.findall(r"`make ([\w-]+)`", PAGE))
