"""The policies of the programs in firmware/. That of the example is the one on the manual's page."""

from __future__ import annotations

import re
from pathlib import Path

from casehard.image.elf import STT_FUNC, STT_OBJECT
from casehard.image.files import load
from corpus.domains.build import STACK_SIZE

MANUAL = Path(__file__).parents[2] / "docs/domains.md"
_HEAD = f"""version = 1
extends = "safer-sloth"
target.stack = {STACK_SIZE}
harden.on-violation = "semihost"

[domains]
mode = "mpu"

"""


def policy_text(program: str, mode: str = "mpu") -> str:
    if program == "plant":
        text = MANUAL.read_text(encoding="utf-8").split("```toml\n")[1].partition("```")[0]
    else:
        text = _HEAD + Path(__file__).with_name("policies").joinpath(f"{program}.toml").read_text(encoding="utf-8")
    return text.replace('mode = "mpu"', f'mode = "{mode}"')


def without_names(text: str, image: Path) -> str:
    """Returns the same policy for a stripped copy of `image`, with addresses and ranges."""
    symbols = load(image).symbols
    places = {symbol.name: f"{symbol.value & ~1:#x}" for symbol in symbols if symbol.type == STT_FUNC}
    places |= {symbol.name: f'"{symbol.value:#x}:{symbol.size}"' for symbol in symbols if symbol.type == STT_OBJECT}
    return re.sub(r'writes = \[.*?\]|"(\w+)"', lambda found: places.get(found[1], found[0]), text)
