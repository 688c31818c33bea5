"""The command line's options, and the values that they stand for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from casehard import api
from casehard.gadgets.selection import GadgetFilter, parse_bad_bytes
from casehard.model.errors import InputError
from casehard.model.gadgets import Ability, Ending, Reason
from casehard.model.options import ALL_PASSES, ARCHITECTURES, ISOLATIONS, SPLIT_20, VARIANTS, Options
from casehard.model.ranges import parse_range, parse_size
from casehard.policies.policy import BUILT_IN, Policy
from casehard.reports.rendering import FORMATS
from casehard.survey.companion import companion_path

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
FILE = click.Path(path_type=Path, readable=False)


def together(*decorators: Decorator) -> Decorator:
    """One decorator that applies several, in the order in which they are listed."""

    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _ranges(*names: str, help_text: str) -> Decorator:
    return click.option(*names, multiple=True, metavar="ORIGIN:LENGTH", help=f"{help_text} Repeatable.")


def _choices(flag: str, name: str, choices: Any, help_text: str) -> Decorator:
    return click.option(flag, name, multiple=True, type=click.Choice([*map(str, choices)]), help=help_text)


def _only_once(context: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
    """Rejects a repeated option. Click would keep the last, and drop a policy without a word."""
    if len(values) > 1:
        raise click.BadParameter("give it once; a policy file can extend another")
    return values[0] if values else None


def policy(required: bool = False) -> Decorator:
    text = f"A TOML file, or one of {', '.join(BUILT_IN)}."
    return click.option(
        "--policy", multiple=True, callback=_only_once, required=required, metavar="NAME|FILE", help=text
    )


def _reporting(formats: Sequence[str]) -> Decorator:
    text = "Default: by the report's suffix, or else text."
    return together(
        click.option("--format", "style", type=click.Choice(formats), help=text),
        click.option("--report", type=FILE, metavar="FILE", help="Write it here. It replaces only an earlier report."),
    )


def _bytes(context: click.Context, option: click.Parameter, digits: str | None) -> bytes | None:
    try:
        return None if digits is None else bytes.fromhex(digits.strip().lower().removeprefix("0x"))
    except ValueError as error:
        raise click.BadParameter("give two hexadecimal digits for each byte") from error


def hexadecimal(flag: str, help_text: str, required: bool = False) -> Decorator:
    return click.option(flag, callback=_bytes, required=required, metavar="HEX", help=help_text)


def output(help_text: str) -> Decorator:
    return click.option("-o", "--output", required=True, type=FILE, metavar="OUT", help=help_text)


image = click.argument("image", type=FILE)
original_and_hardened = together(click.argument("original", type=FILE), click.argument("hardened", type=FILE))
firmware_arguments = click.argument("arguments", metavar="[ARGUMENT]...", nargs=-1)
key = click.option("--key", type=FILE, metavar="FILE", help="The device's secret, for masked images and enclaves.")
reporting, plain_reporting = _reporting(FORMATS), _reporting(("text", "json"))
reading = together(
    click.option("--arch", type=click.Choice(ARCHITECTURES), help="The architecture, where the image does not say."),
    click.option("--base", metavar="ADDRESS", help="Where a raw image is loaded."),
    click.option("--entry", metavar="ADDRESS", help="Where an image that is not ELF starts."),
    key,
)
part = click.option("--part", metavar="NAME", help="The part, such as STM32F103C8. `casehard parts` lists them.")
target = together(
    part,
    reading,
    _ranges("--flash", help_text="The part's flash, or with --part, the share that may be used."),
    _ranges("--ram", help_text="The part's RAM, or with --part, the share that may be used."),
    click.option("--linker-script", type=FILE, metavar="FILE", help="Take flash and RAM from this GNU ld script."),
    _ranges("--device", "devices", help_text="Peripherals that the firmware may write, where they are not usual."),
)
hardening = together(
    target,
    _ranges("--spare-flash", help_text="Flash that is free for the added code."),
    _ranges("--spare-ram", help_text="RAM that is free for the shadow stack."),
    click.option("--stack", metavar="SIZE", help="The most stack that the firmware needs."),
    _choices("--pass", "passes", [*ALL_PASSES, "none"], "Repeatable. Default: the first three."),
    click.option("--plugin", "plugins", multiple=True, metavar="NAME", help="Run this installed pass. Repeatable."),
    click.option("--masking", type=click.Choice(VARIANTS), help=f"The variant of masking. Default: {SPLIT_20}."),
    click.option("--seal/--no-seal", default=None, help="Also encrypt and authenticate a masked image."),
    click.option("--isolation", type=click.Choice(ISOLATIONS), help="How stores are confined."),
    click.option("--on-violation", metavar="halt|reset|semihost|SYMBOL|ADDRESS", help="Default: halt."),
    click.option(
        "--reclaim/--no-reclaim", default=None, help="Overwrite old code (the default), or leave it in place."
    ),
    click.option(
        "--boot-test/--no-boot-test", default=None, help="Boot the output before it is written (the default)."
    ),
)
filtering = together(
    _choices("--ending", "endings", Ending, "Only those with this ending, or another that is given."),
    _choices("--can", "abilities", Ability, "Only those that can do this, and all else that is given."),
    _choices("--reason", "reasons", Reason, "Only those that are reachable, or not, for this reason."),
    click.option("--reachable/--unreachable", default=None, help="Only those that an attacker can start, or cannot."),
    click.option(
        "--stitchable", is_flag=True, default=None, help="Only those after which the attacker picks the next."
    ),
    click.option("--unconfined-store", is_flag=True, default=None, help="Only those that can write protected memory."),
    click.option(
        "--function", "functions", multiple=True, metavar="NAME", help="Only in this function; takes * and ?."
    ),
    _ranges("--range", "ranges", help_text="Only those that start here."),
    click.option("--section", "sections", multiple=True, metavar="NAME", help="Only in this section. Repeatable."),
    click.option("--text", default="", help="Only those whose instructions hold this text."),
    click.option("--regex", default="", metavar="PATTERN", help="Only those whose instructions match this."),
    click.option(
        "--bad-bytes", multiple=True, metavar="BYTES", help="None whose address holds one of these: 00,0a-0d."
    ),
)


def given_options(flags: dict[str, Any]) -> dict[str, Any]:
    """The fields of Options that the flags set."""
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    for name in given.keys() & {"flash", "ram", "spare_flash", "spare_ram", "devices"}:
        given[name] = tuple(map(parse_range, given[name]))
    for name in given.keys() & {"stack", "base", "entry"}:
        given[name] = parse_size(given[name])
    if "none" in given.get("passes", ()):
        if set(given["passes"]) != {"none"}:
            raise InputError("--pass none cannot be combined with another pass")
        given["passes"] = ()
    return given


def settings(policy: str | None = None, **flags: Any) -> dict[str, Any]:
    """`options` and `policy` for the API. A flag wins over the policy even where it names the default."""
    if policy is None:
        return {"options": Options(**given_options(flags))}
    loaded = api.load_policy(policy)
    return {"policy": replace(loaded, options=replace(loaded.options, **given_options(flags)))}


def gate_policy(name: str, **flags: Any) -> Policy:
    """The policy for `check` and `diff`. Flags may only say what the policy leaves open."""
    loaded, given = api.load_policy(name), given_options(flags)
    for key, value in given.items():
        if key != "key" and getattr(loaded.options, key) not in (None, value):
            raise InputError(f"--{key} contradicts target.{key} in {name}, and no option may weaken a policy")
    if "arch" in given and loaded.options.arch is None:
        loaded = replace(loaded, fallback_arch=given.pop("arch"))
    return replace(loaded, options=replace(loaded.options, **given))


def gadget_filter(flags: dict[str, Any]) -> GadgetFilter:
    """Takes the filter's flags out of `flags`."""
    given = {name: flags.pop(name) for name in vars(GadgetFilter())}
    given["ranges"] = tuple(map(parse_range, given["ranges"]))
    given["bad_bytes"] = parse_bad_bytes(",".join(given["bad_bytes"]))
    return GadgetFilter(**given)


def given_files(flags: dict[str, Any]) -> list[Path]:
    """The files on the command line besides the report, and the companions that they may have."""
    values = (value if isinstance(value, tuple) else (value,) for name, value in flags.items() if name != "report")
    named = [path for paths in values for path in paths if isinstance(path, Path) and path.name]
    return [*named, *map(companion_path, named), *([Path(flags["policy"])] if flags.get("policy") else [])]


def files_of_policy(flags: dict[str, Any]) -> list[Path]:
    """The files that a command uses because its policy or its linker script names them."""
    options = api.load_policy(flags["policy"]).options if flags.get("policy") else Options()
    named = [options.key, options.linker_script]
    named += [party.image for party in options.enclaves.parties] if options.enclaves else []
    script = flags.get("linker_script") or options.linker_script
    return [*(Path(path) for path in named if path), *api.script_files(script)]
