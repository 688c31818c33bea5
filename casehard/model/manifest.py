"""What the rewriter tells the verifier: its claims, its memory map, and hints that get checked."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any

from casehard.model import version
from casehard.model.errors import InputError
from casehard.model.findings import Property, Status
from casehard.model.memory import MemoryMap
from casehard.model.options import CORTEX_M, ISOLATIONS, RISC_V, VARIANTS
from casehard.model.ranges import ADDRESS_SPACE, Range
from casehard.model.tasks import MOST_TASKS, ListedTask, TaskPlan

VERSION = 2
FIRST_RELEASE = "0.1"  # it wrote version 1, which has neither `release` nor `templates`
SECTION = ".casehard.manifest"
ADDED_SECTION = ".casehard.text"  # and, with a number, any further ones
_RELEASE = re.compile(r"[0-9][0-9a-z.+]{0,30}")


@dataclass(frozen=True)
class Routine:
    """Where one of the trusted routines lies, and the values that fill in its listing."""

    name: str
    address: int
    parameters: dict[str, int]


@dataclass(frozen=True)
class Masking:
    variant: str
    sealed: bool
    key: str  # its public identifier


@dataclass(frozen=True)
class Manifest:
    arch: str
    isolation: str
    passes: tuple[str, ...]
    claims: dict[Property, Status]
    memory: MemoryMap
    vectors: Range
    functions: tuple[Range, ...]
    pins: tuple[int, ...]  # the old entries that function pointers still lead to
    routines: tuple[Routine, ...]
    masking: Masking | None = None
    privileged: dict[str, Range] = field(default_factory=dict)  # the functions that keep their stores, by name
    unhardened: dict[str, list[Range]] = field(default_factory=dict)  # the code that was left out, by name
    entry_stubs: tuple[int, ...] = ()  # the old entries that such code may call; stored under the key "gates"
    never_return: tuple[int, ...] = ()  # this and `keeps` are function summaries, which the verifier checks
    keeps: dict[int, int] = field(default_factory=dict)  # by function, the registers that it leaves alone
    part: str | None = None  # the name of the part that it was hardened for
    templates: dict[str, str] = field(default_factory=dict)  # of its routines, by the listing that each came from
    release: str = version.VERSION  # of the casehard that made it

    def to_bytes(self) -> bytes:
        memory = self.memory
        document = {
            "version": VERSION,
            "release": self.release,
            "arch": self.arch,
            "isolation": self.isolation,
            "passes": self.passes,
            "claims": self.claims,
            "flash": memory.flash,
            "ram": memory.ram,
            "devices": memory.devices,
            "stack": memory.stack,
            "guard": memory.guard,
            "shadow": memory.shadow,
            "records": memory.records,
            "vectors": self.vectors,
            "functions": self.functions,
            "pins": self.pins,
            "never_return": self.never_return,
            "keeps": list(self.keeps.items()),
            "routines": [vars(routine) for routine in self.routines],
            "templates": self.templates,
            **({"tasks": memory.tasks} if memory.tasks else {}),
            **({"privileged": self.privileged} if self.privileged else {}),
            **(
                {"unhardened": self.unhardened, "gates": self.entry_stubs}
                if self.unhardened or self.entry_stubs
                else {}
            ),
            **({"part": self.part} if self.part else {}),
            **({"masking": vars(self.masking)} if self.masking else {}),
        }
        return json.dumps(document, separators=(",", ":"), default=_plain).encode()

    @staticmethod
    def from_bytes(text: bytes) -> Manifest:
        """Reads a manifest of this or an earlier version. Raises InputError for any other, or a damaged one."""
        try:
            document = json.loads(text)
            if document["version"] == 1:
                document |= {"version": VERSION, "release": FIRST_RELEASE, "templates": {}}
            if (found := document["version"]) != VERSION:
                raise InputError(f"the manifest has version {found!r:.20}, and needs a later casehard than this one")
            return _read(document)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise InputError(f"the manifest is damaged: {error!r:.120}") from error


def _plain(value: object) -> object:
    return [value.start, value.end] if isinstance(value, Range) else vars(value)


def _number(value: Any) -> int:
    if type(value) is not int or not 0 <= value <= ADDRESS_SPACE:
        raise ValueError(f"{value!r} is not a 32-bit number")
    return value


def _range(pair: Any) -> Range:
    start, end = map(_number, pair)
    if start > end:
        raise ValueError(f"the range {pair} ends before it starts")
    return Range(start, end)


def _routine(entry: Any) -> Routine:
    parameters = {str(name): _number(value) for name, value in entry["parameters"].items()}
    return Routine(str(entry["name"]), _number(entry["address"]), parameters)


def _tasks(entry: Any) -> TaskPlan:
    if len(entry["listed"]) > MOST_TASKS or _number(entry["at_boot"]) > MOST_TASKS:
        raise ValueError("too many tasks")
    listed = tuple(
        ListedTask(
            str(task["name"]),
            _number(task["entry"]),
            _range(task["stack"]) if task["stack"] else None,
            bool(task["restarts"]),
        )
        for task in entry["listed"]
    )
    places = _range(entry["main_stack"]), _number(entry["first_sp"]), _range(entry["table"])
    return TaskPlan(*places, listed, entry["at_boot"], bool(entry["isolated"]), bool(entry["has_tokens"]))


def _masking(entry: Any, arch: str) -> Masking:
    if arch != "rv32" or entry["variant"] not in VARIANTS or type(entry["sealed"]) is not bool:
        raise ValueError("unknown masking")
    return Masking(entry["variant"], entry["sealed"], str(entry["key"]))


def _read(document: Any) -> Manifest:
    if document["arch"] not in (*CORTEX_M, *RISC_V) or document["isolation"] not in ISOLATIONS:
        raise ValueError(f"unknown architecture {document['arch']!r} or isolation {document['isolation']!r}")
    if not _RELEASE.fullmatch(document["release"]):
        raise ValueError(f"unknown release {document['release']!r}")
    guard, shadow, records = (
        _range(document[key]) if document[key] else None for key in ("guard", "shadow", "records")
    )
    flash, ram, devices = (tuple(map(_range, document[key])) for key in ("flash", "ram", "devices"))
    return Manifest(
        arch=document["arch"],
        isolation=document["isolation"],
        passes=tuple(map(str, document["passes"])),
        claims={Property(name): Status(status) for name, status in document["claims"].items()},
        memory=MemoryMap(
            flash,
            ram,
            _range(document["stack"]),
            guard,
            shadow,
            records,
            devices,
            _tasks(document["tasks"]) if "tasks" in document else None,
        ),
        vectors=_range(document["vectors"]),
        functions=tuple(map(_range, document["functions"])),
        pins=tuple(map(_number, document["pins"])),
        routines=tuple(map(_routine, document["routines"])),
        privileged={str(name): _range(span) for name, span in document.get("privileged", {}).items()},
        unhardened={str(name): list(map(_range, spans)) for name, spans in document.get("unhardened", {}).items()},
        entry_stubs=tuple(map(_number, document.get("gates", ()))),
        never_return=tuple(map(_number, document.get("never_return", ()))),
        keeps={_number(entry): _number(mask) for entry, mask in document.get("keeps", ())},
        part=str(document["part"]) if "part" in document else None,
        masking=_masking(document["masking"], document["arch"]) if "masking" in document else None,
        templates={key: str(template) for key, template in document["templates"].items()},
        release=document["release"],
    )
