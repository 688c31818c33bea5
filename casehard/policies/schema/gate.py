"""The tables that say what an image must meet."""

from __future__ import annotations

from datetime import date
from fractions import Fraction
from typing import Annotated

from pydantic import AfterValidator, Field

from casehard.model.gadgets import MOST_DEPTH
from casehard.policies.policy import Limit
from casehard.policies.schema.values import Budget, Growth, Pattern, Share, Table, Text, WaivableRule, optional

_Count = Annotated[int, Field(ge=0), AfterValidator(lambda count: Limit(Fraction(count)))]


class ForbidTable(Table):
    """What untrusted code must not hold."""

    instructions: list[Pattern] = optional('A mnemonic and any operands, such as "svc", "cps*" or "msr control".')


class GadgetsTable(Table):
    """The most gadgets of each count: a number, or a share of those found."""

    depth: int = optional("The most instructions in a gadget.", ge=1, le=MOST_DEPTH)
    found: Budget = optional("All gadgets.")
    reachable: Budget = optional("Those at which an attacker can choose to start.")
    return_site: Budget = optional("Those that are not reachable, but follow a call.")
    unconfined_store: Budget = optional("Reachable ones with a store that could hit protected memory.")
    stitchable: Budget = optional("Reachable ones after which the attacker chooses the next.")
    callable: _Count = optional("Functions that a changed pointer can reach: a number.")
    callable_code: Budget = optional("Instructions behind those functions, or a share of all that can run.")


class GrowthTable(Table):
    """The most that hardening may take: a size, or a share."""

    flash: Growth = optional("Added bytes, or a share of those that the original loads.")
    ram: Growth = optional("Bytes of guard, shadow stack and records, or a share of the RAM.")


class ProveTable(Table):
    """What `prove` must show. No other command uses it."""

    share: Share = optional("The least share of the blocks that is proved.")


class WaiverTable(Table):
    """Findings that are accepted. They must match every key that is given."""

    rule: WaivableRule
    reason: Text
    function: Text = optional("A function's name, with * and ? as in a shell.")
    image: Text = optional("An image's path or file name, with * and ?.")
    fingerprint: str = optional("One finding's fingerprint.", pattern="^[0-9a-f]{16}$")
    amount: int = optional("The highest count that is accepted, for a finding that has one.", ge=1)
    expires: date = optional("The last day on which the waiver applies, in UTC.")
