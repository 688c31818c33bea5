"""One typed result for each pipeline. `assessment` is what SARIF, JUnit and HTML show of one."""

from __future__ import annotations

from dataclasses import dataclass, field

from casehard.model.address_map import Place
from casehard.model.assessment import NOT_STORED, Assessment, PolicyFinding, SourceLine, WaiverUse
from casehard.model.boot import BootSummary
from casehard.model.cost import Cost, Usage
from casehard.model.enclaves import PartySummary
from casehard.model.errors import CasehardError
from casehard.model.findings import Finding, Verdict
from casehard.model.gadgets import CallableCode, Gadget, GadgetCounts
from casehard.model.memory import MemoryMap
from casehard.model.part import Part
from casehard.model.proofs import Unproved
from casehard.model.ranges import Range


@dataclass(frozen=True)
class FunctionSummary:
    address: int
    size: int
    name: str | None
    address_taken: bool
    certain: bool


@dataclass(frozen=True)
class TaskSummary:
    entry: int
    name: str
    stack: Range | None


@dataclass(frozen=True)
class Obstacle:
    address: int
    reason: str
    remedy: str
    policy: str | None = None  # the line that settles it, behind its table


@dataclass(frozen=True)
class Inspection:
    """What an image is, what lifted, and what stands in the way of hardening it."""

    image: str
    arch: str
    loaded: tuple[Range, ...]
    hardened: bool
    vector_table: Range | None
    functions: tuple[FunctionSummary, ...]
    obstacles: tuple[Obstacle, ...]
    assumptions: tuple[str, ...]
    assessment: Assessment = field(metadata=NOT_STORED, repr=False, compare=False)
    tasks: tuple[TaskSummary, ...] | None = None  # those that could be found; None without a kernel
    policy: tuple[str, ...] = ()  # as TOML: the lines with which the image was hardened, verified and booted
    settled: bool = False  # nothing is in the way, with those lines if there are any
    loses: tuple[str, ...] = ()  # the protection that they give up


@dataclass(frozen=True)
class Verification:
    """The properties derived from an image. `passed` says that something is required, and that all of it is met."""

    image: str
    passed: bool
    properties: tuple[Verdict, ...]
    findings: tuple[Finding, ...]
    memory: MemoryMap | None
    writable: tuple[Range, ...]
    assumptions: tuple[str, ...]
    assessment: Assessment = field(metadata=NOT_STORED, repr=False, compare=False)
    callable: CallableCode | None = None  # None unless the five properties hold


@dataclass(frozen=True)
class GadgetCensus:
    """An image's gadgets. `summary` counts all, and `selected` those that met the filter."""

    image: str
    arch: str
    depth: int
    summary: GadgetCounts
    selected: GadgetCounts | None
    not_analysed: tuple[str, ...]
    assumptions: tuple[str, ...]
    gadgets: tuple[Gadget, ...]
    assessment: Assessment = field(metadata=NOT_STORED, repr=False, compare=False)
    with_key: GadgetCounts | None = None  # for a masked image; `summary` is for an attacker without the key
    callable: CallableCode | None = None  # None unless the five properties hold


@dataclass(frozen=True)
class Check:
    """Images, judged against one policy."""

    policy: str
    baseline: str | None
    passed: bool
    waivers: tuple[WaiverUse, ...]
    images: tuple[Assessment, ...]


@dataclass(frozen=True)
class Hardening:
    """What `harden` wrote, and what the verifier then derived from those bytes."""

    image: str
    output: str
    arch: str
    passes: tuple[str, ...]
    counts: dict[str, int]
    flash_before: int
    flash_after: int
    gadgets_before: GadgetCounts
    gadgets_after: GadgetCounts
    verification: Verification
    check: Check | None
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]
    assessment: Assessment = field(metadata=NOT_STORED, repr=False, compare=False)
    gadgets_with_key: GadgetCounts | None = None
    cost: Cost = field(default_factory=Cost)
    boot_test: BootSummary | None = None  # None if it was not run
    part: str | None = None
    isolation: str | None = None
    usage: Usage | None = None  # None for an object file


@dataclass(frozen=True)
class BootTest:
    """The outcome of `boot-test`.

    `passed` says that the hardened image did what the original did, as far as the test got.
    """

    original: str
    hardened: str
    passed: bool
    summary: BootSummary


class PolicyError(CasehardError):
    """The hardened image would not meet the policy, and was not written. `result` says why."""

    def __init__(self, result: Hardening) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"{self.result.output} would not meet the policy, and was not written"


@dataclass(frozen=True)
class Change:
    what: str
    old: str | int
    new: str | int


@dataclass(frozen=True)
class ImageDifference:
    """What changed in one image. `old` or `new` is None for an image that only one side has."""

    old: str | None
    new: str | None
    changes: tuple[Change, ...] = ()
    new_findings: tuple[PolicyFinding, ...] = ()
    fixed_findings: tuple[PolicyFinding, ...] = ()
    new_gadgets: tuple[Gadget, ...] = ()  # reachable ones, whatever their addresses
    gone_gadgets: tuple[Gadget, ...] = ()
    not_compared: tuple[str, ...] = ()

    @property
    def changed(self) -> bool:
        lists = self.changes, self.new_findings, self.fixed_findings, self.new_gadgets, self.gone_gadgets
        return self.old is None or self.new is None or any(lists)


@dataclass(frozen=True)
class Difference:
    """What changed between two images or two reports."""

    old: str
    new: str
    changed: bool
    images: tuple[ImageDifference, ...]
    assessments: tuple[Assessment, ...] = field(metadata=NOT_STORED, repr=False, compare=False)


@dataclass(frozen=True)
class Execution:
    """One run on the model of the core. `status` is the firmware's, 86 on a violation, or 124 at the limit."""

    status: int
    ending: str  # "exit", "violation" or "limit"
    instructions: int
    address: int
    reason: str


@dataclass(frozen=True)
class Location:
    """What lies at an address of a hardened image, and where it was in the original."""

    image: str
    address: int
    place: Place
    original_address: int | None
    name: str | None  # of the function, the added routine or the variable
    function_address: int | None  # in the original
    source: SourceLine | None


@dataclass(frozen=True)
class Proof:
    """The outcome of `prove`. `passed` says that nothing is refuted, and that at least `required` blocks are proved."""

    original: str
    hardened: str
    arch: str
    passed: bool
    blocks: int
    proved: int
    refuted: int
    unknown: int
    required: int | None  # by the policy
    needed_solver: int  # the blocks whose two forms did not come out as the same terms
    pins: int  # and vectors
    unproved: tuple[Unproved, ...]  # blocks, pins, data and routines
    unseen_code: tuple[Range, ...] | None  # what only angr's CFG finds; None without its opinion


@dataclass(frozen=True)
class EnclaveImage:
    """A kernel and its enclaves in one image, which has been verified."""

    kernel: str
    output: str
    arch: str
    parties: tuple[PartySummary, ...]
    monitor_flash: int  # in bytes
    monitor_ram: int
    counts: dict[str, int]
    public_key: bytes | None  # None where the part holds a key of its own
    properties: tuple[Verdict, ...]
    assumptions: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Attestation:
    """The outcome of `attest`. Only a report that has `passed` tells who asked for it, and who was running."""

    report: str
    image: str
    passed: bool
    problems: tuple[str, ...]
    caller: str | None
    running: tuple[str, ...]


@dataclass(frozen=True)
class Attack:
    """One run of the demo's overflow under QEMU."""

    status: int | None
    output: str


@dataclass(frozen=True)
class Demonstration:
    """The bundled sample, hardened. The attacks are None where QEMU is not installed."""

    hardening: Hardening
    before: Attack | None
    after: Attack | None
    shown: bool | None  # whether the attack took over before, and was stopped after


@dataclass(frozen=True)
class PartList:
    parts: tuple[Part, ...]


Result = Inspection | Verification | GadgetCensus | Hardening | Check | Difference | Demonstration
PlainResult = BootTest | Location | Proof | EnclaveImage | Attestation | PartList  # these have only text and JSON
COMMANDS: dict[type, str] = {
    Inspection: "inspect",
    Verification: "verify",
    GadgetCensus: "gadgets",
    Hardening: "harden",
    Check: "check",
    Difference: "diff",
    Demonstration: "demo",
    Location: "locate",
    Proof: "prove",
    BootTest: "boot-test",
    EnclaveImage: "enclave",
    Attestation: "attest",
    PartList: "parts",
}
