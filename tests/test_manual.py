"""The tutorial's commands print what it shows, and all that the manual points to exists."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from casehard.image.files import load
from casehard.image.writers import write_image
from tests.support import casehard_command

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = (ROOT / "docs/tutorial.md").read_text()


def blocks(language, text):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def tutorial_steps():
    """Yields each command's words, the output shown for it, and its exit status, which is 0 unless it is echoed."""
    step = r"^\$ (.*)\n((?:(?!\$ ).*\n)*)(?:\$ echo \$\?\n(\d+)\n)?"
    for command, output, status in re.findall(step, "".join(blocks("console", TUTORIAL)), re.MULTILINE):
        yield shlex.split(command), output, int(status or 0)


def run_step(words, shown, status):
    if words[0] == "casehard":
        done = casehard_command(*words[1:])
        printed, ended = done.output, done.exit_code
    else:
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60, check=False)
        printed, ended = done.stdout + done.stderr, done.returncode
    pattern = "".join(r"(.*\n)*" if line == "..." else re.escape(line) + r" *\n" for line in shown.splitlines())
    assert re.fullmatch(pattern, printed), f"`{shlex.join(words)}` prints:\n{printed}"
    assert ended == status


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """Gives a working folder that looks like a checkout, with the tutorial's policy.

    Its HEX file is made without objcopy.
    """
    sample = load(ROOT / "casehard/cli/demo/sample.elf")
    (tmp_path / "vendor.hex").write_bytes(write_image(sample, "hex", sample))
    (tmp_path / "casehard").symlink_to(ROOT / "casehard")
    (tmp_path / "casehard.toml").write_text(blocks("toml", TUTORIAL)[0])
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_tutorial_prints_what_it_shows(checkout):
    for words, shown, status in tutorial_steps():
        if words[0] == "casehard":
            run_step(words, shown, status)
    assert {"hardened.hex.elf", "hardening.html", "casehard.sarif"} <= {path.name for path in checkout.iterdir()}
    assert not (checkout / "small.hex").exists()


@pytest.mark.toolchain
def test_the_tutorial_attack_succeeds_only_on_the_original(checkout):
    (checkout / "vendor.hex").unlink()
    steps = [step for step in tutorial_steps() if step[0][0] != "casehard" or step[0][-2:] == ["-o", "hardened.hex"]]
    assert [status for words, _, status in steps if words[0] == "qemu-system-arm"] == [66, 0]
    for step in steps:
        run_step(*step)


def test_the_commands_on_the_first_screen_of_the_readme_succeed(checkout):
    lines = blocks("sh", (ROOT / "README.md").read_text())[0].splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if re.match(r"casehard (?!demo)", line)]
    assert [casehard_command(*words[1:]).exit_code for words in commands] == [0] * 4


def anchors(page):
    """Returns the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_every_path_exists():
    """The changelog is left out, since it describes earlier releases too."""
    path = r"`((?:casehard|corpus|bench|tests|docs|scripts)/[\w./*-]*)`"
    named = {found for page in PAGES if page.name != "CHANGELOG.md" for found in re.findall(path, prose(page))}
    assert named
    assert sorted(name for name in named if not any(ROOT.glob(name))) == []


def test_every_name_is_in_the_file_that_is_given_for_it():
    place = r"`(\w+)`,?\s+in\s+`(casehard/[\w/]+\.py)`"
    named = {found for page in PAGES for found in re.findall(place, prose(page))}
    assert named
    assert [(name, path) for name, path in named if not re.search(rf"\b{name}\b", (ROOT / path).read_text())] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", prose(ROOT / "README.md"), re.MULTILINE)
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))
