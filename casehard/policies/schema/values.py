"""The kinds of value in a policy file, and what each accepts."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, WithJsonSchema

from casehard.model import interface
from casehard.model.errors import InputError
from casehard.model.findings import Property
from casehard.model.options import ALL_PASSES, ARCHITECTURES, HARDENED, ISOLATIONS, VARIANTS
from casehard.model.ranges import Range, parse_range, parse_size
from casehard.model.spelling import hint
from casehard.policies import patterns, rules
from casehard.policies.policy import Limit

_SHARE = re.compile(r"(\d{1,6}(?:\.\d{1,6})?)\s*%")
_NUMBER_OR_TEXT = {"type": ["integer", "string"], "minimum": 0}


def _checked(read: Callable[[Any], object], schema: dict[str, Any]) -> tuple[PlainValidator, WithJsonSchema]:
    """The annotations for a value that `read` parses, and that JSON Schema describes as `schema`."""

    def validate(value: object) -> object:
        try:
            return read(value)
        except InputError as error:
            raise ValueError(str(error)) from error

    return PlainValidator(validate), WithJsonSchema(schema)


def _size(value: object) -> int:
    if isinstance(value, str):
        return parse_size(value)
    if type(value) is not int or value < 0:
        raise ValueError(f'expected a number from 0 up, such as 4096 or "4K", not {value!r:.40}')
    return value


def _range(value: object) -> Range:
    if not isinstance(value, str):
        raise ValueError(f'expected text such as "0x20000000:128K", not {value!r:.40}')
    span = parse_range(value)
    if not span.size:
        raise ValueError(f"the range {value!r} is empty")
    return span


def _ranges(value: object) -> Range | tuple[Range, ...]:
    return tuple(map(_range, value)) if isinstance(value, list) else _range(value)


def _limit(value: object) -> Limit:
    share = _SHARE.fullmatch(value.strip()) if isinstance(value, str) else None
    return Limit(Fraction(share[1]), is_share=True) if share else Limit(Fraction(_size(value)))


def _budget(value: object) -> Limit:
    if type(value) is not int and not (isinstance(value, str) and _SHARE.fullmatch(value.strip())):
        raise ValueError(f'expected a count or a share such as "2%", not {value!r:.40}')
    limit = _limit(value)
    if limit.is_share and limit.amount > 100:
        raise ValueError(f"{value} is more than all gadgets")
    return limit


def _share(value: object) -> Fraction:
    share = _SHARE.fullmatch(value.strip()) if isinstance(value, str) else None
    if not share or Fraction(share[1]) > 100:
        raise ValueError(f'expected a share up to 100%, such as "99%", not {value!r:.40}')
    return Fraction(share[1])


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"expected text that is not blank, not {value!r:.40}")
    if "\0" in value:
        raise ValueError(f"expected text with no NUL character, not {value!r:.40}")
    return value


def _entry(value: object) -> str | int:
    return _text(value) if isinstance(value, str) and not value[:1].isdigit() else _size(value)


def _name_or_range(value: object) -> Range | str:
    return _range(value) if ":" in _text(value) else _text(value)


def one_of(choices: Sequence[str]) -> tuple[PlainValidator, WithJsonSchema]:
    """The annotations for a value that must be one of the choices."""

    def read(value: object) -> object:
        if value not in choices:
            raise ValueError(f"unknown value {value!r:.60}{hint(str(value), choices)}")
        return value

    return _checked(read, {"enum": list(choices)})


Size = Annotated[int, *_checked(_size, _NUMBER_OR_TEXT)]
_SPAN = {"type": "string", "pattern": ":"}
Span = Annotated[Range, *_checked(_range, _SPAN)]
Spans = Annotated[Range | tuple[Range, ...], *_checked(_ranges, {"anyOf": [_SPAN, {"type": "array", "items": _SPAN}]})]
Growth = Annotated[Limit, *_checked(_limit, _NUMBER_OR_TEXT)]
Budget = Annotated[Limit, *_checked(_budget, _NUMBER_OR_TEXT | {"pattern": "%"})]
Share = Annotated[Fraction, *_checked(_share, {"type": "string", "pattern": "%"})]
Text = Annotated[str, *_checked(_text, {"type": "string", "pattern": "\\S"})]
Entry = Annotated[str | int, *_checked(_entry, _NUMBER_OR_TEXT)]
NameOrSpan = Annotated[Range | str, *_checked(_name_or_range, {"type": "string", "pattern": "\\S"})]
Pattern = Annotated[str, Field(max_length=200), AfterValidator(patterns.validate)]
Architecture = Annotated[str, *one_of(ARCHITECTURES)]
Core = Annotated[str, *one_of(HARDENED)]
Pass = Annotated[str, *one_of(ALL_PASSES)]
Variant = Annotated[str, *one_of(VARIANTS)]
Isolation = Annotated[str, *one_of(ISOLATIONS)]
Action = Annotated[str, *one_of(interface.ACTIONS)]
PROPERTIES, LEVELLED = [str(name) for name in Property], [rule.id for rule in rules.WITH_LEVELS]
PropertyName = Annotated[str, *one_of(PROPERTIES)]
Requirement = Annotated[str, *one_of(["holds", "conditional", "any"])]
LevelledRule = Annotated[str, *one_of(LEVELLED)]
RuleLevel = Annotated[str, *one_of(["error", "warning", "note", "off"])]
WaivableRule = Annotated[str, *one_of([rule.id for rule in rules.WAIVABLE])]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=lambda name: name.replace("_", "-"))

    def given(self) -> dict[str, Any]:
        """The keys that the file sets, with each list as a tuple."""
        given = ((name, value) for name, value in self if name in self.model_fields_set)
        return {name: tuple(value) if isinstance(value, list) else value for name, value in given}


def optional(description: str, **constraints: Any) -> Any:
    """A key that may be left out."""
    return Field(None, description=description, **constraints)
