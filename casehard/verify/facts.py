"""What the checks and the walks have established about one image so far."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from casehard.model.manifest import Routine
from casehard.model.ranges import Range
from casehard.runtime.listing import Role, role_of, with_role
from casehard.verify.state import FrameState


@dataclass
class Facts:
    # From the routines and their tables, before any firmware is walked:
    routines: dict[int, Routine] = field(default_factory=dict)  # those compared with their listings, by address
    writable: list[Range] = field(default_factory=list)  # what the firmware's stores may reach
    setjmp_sites: dict[int, tuple[int, int]] = field(default_factory=dict)  # to the cookie's offset and value
    without_entry_stub: set[int] = field(default_factory=set)  # old entries that only the lookup table redirects
    external_vectors: bool = False  # the image leaves VTOR, or exceptions that it does not know, to external code
    conditions: tuple[str, ...] = ()  # of all five properties
    # From the walks:
    walked: set[int] = field(default_factory=set)
    table_targets: set[int] = field(default_factory=set)
    return_sites: set[int] = field(default_factory=set)
    stray_stores: dict[int, Range] = field(default_factory=dict)  # unconfined, but to known addresses
    cookies: dict[int, tuple[int, frozenset[int]]] = field(default_factory=dict)  # to its slot and the return slots
    # Two sets of functions, since code that is jumped to is walked as a part of each function that leads there.
    armed_by: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))  # by cookie
    resumed_by: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))  # by setjmp site
    configures_core: bool = False  # a store may reach CCR, FPCCR or the cache's registers
    lowers_limit: bool = False  # a task may take more stack than it is listed with
    calls_external: bool = False
    states: dict[int, list[tuple[int, FrameState]]] | None = None  # see Derivation.states; None keeps none

    def routine(self, role: Role) -> Routine | None:
        return next(iter(with_role(self.routines.values(), role)), None)

    def role_at(self, address: int | None) -> Role | None:
        """Returns the role of the trusted routine that starts there, if one does."""
        return role_of(self.routines[address].name) if address in self.routines else None
