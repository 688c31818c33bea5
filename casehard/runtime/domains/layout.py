"""Where the routines of the pass domains keep their state, and the shape of the tables that they read.

The main stack, from the top down:

    frames of the kernel and of preempted handlers
    frames of the running handler          its row of `domain_steps` opens these
    headroom for the kernel                `floor` is its upper end
    the state, and the record of a violation
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from casehard.isa.thumb import system
from casehard.isa.thumb.mpu import GRANULE
from casehard.model.domains import Domains
from casehard.model.memory import KEPT_SIZE
from casehard.model.ranges import Range, align_down, align_up, merged

GROUP = 4  # regions that one store writes, through the aliases of RBAR and RASR
STACK_REGIONS = (4, 5)  # those that a row of `domain_steps` replaces
STEP_WORDS = 2 + 2 * len(STACK_REGIONS)  # the top, MPU_RNR, and the regions
ROWS, STEPS, WINDOWS, SERVICES = TABLES = ("domain_rows", "domain_steps", "domain_windows", "domain_services")
VIOLATE, FINISH, DROP = range(253, 256)  # the routines' own `svc` numbers
ENFORCING = 0b011  # MPU_CTRL: on, also under FAULTMASK, and with no default map for privileged code
STACKS_END = 0x8000_0000  # a task cannot set this bit of sp, and so never pushes to a system register
GRANTABLE_REGISTERS = tuple(merged([*system.INDEXED_REGISTERS, system.INTERRUPT_ENABLES]))  # to a task
OPEN_WINDOWS = tuple(merged(row.span for row in system.ALLOW_LIST))  # the system registers that the kernel may write
_MOST_STEPS = 64
_UNDER_FIRST_SP = 128  # what starting a kernel's first thread may leave on the main stack


class State(IntEnum):
    """The routines' state. A dispatch saves the words before MODES, and each thread has a Slot behind it."""

    ROW = 0  # of the running task
    STEP = 4  # of the running handler, in `domain_steps`
    FLOOR = 8  # these two bound the task's sp
    TOP = 12
    LIMIT = 16  # the highest sp that an exception may find on the main stack
    BACK = 20  # where the running service returns to
    FRAMES = 24  # the dispatcher's sp
    MODES = 28  # a bit for each nested handler of the kernel: whether the MPU was on
    SLOTS = 32


class Slot(IntEnum):
    """What a thread had when it was left."""

    PSP, MPU_CTRL, CONTROL, BACK, SIZE = range(0, 20, 4)


class RowHeader(NamedTuple):
    """The start of a task's row; groups of MPU_RNR and four regions follow. A handler has only `windows`."""

    windows: int  # where the ranges of the exact check lie
    start: int  # of the thread's stack
    end: int
    top: int  # of the part that regions open
    entry: int
    slot: int
    control: int  # MPU_CTRL at its start


def state_size(domains: Domains) -> int:
    """Returns the bytes of RAM that the routines keep for these domains."""
    threads = sum(task.entry is not None for task in domains.tasks)
    return State.SLOTS + Slot.SIZE * threads + KEPT_SIZE


@dataclass(frozen=True)
class Layout:
    domains: Domains
    stack: Range
    state: Range
    is_v8: bool
    has_fpu: bool

    @property
    def threads(self) -> int:
        return sum(task.entry is not None for task in self.domains.tasks)

    @property
    def has_handlers(self) -> bool:
        return self.threads < len(self.domains.tasks)

    @property
    def row_size(self) -> int:
        return 4 * (len(RowHeader._fields) + self.domains.regions // GROUP * (1 + 2 * GROUP))

    def slot(self, thread: int) -> int:
        """Returns the address of that thread's Slot."""
        return self.state.start + State.SLOTS + Slot.SIZE * thread

    @property
    def floor(self) -> int:
        """The lowest sp of a task on the main stack.

        A dispatch pushes with the MPU off before it finds that no task fits, so the headroom must hold that.
        """
        dispatch, drop = (136, 116) if self.has_fpu else (72, 44)  # the stack that each of the two takes
        pushed = dispatch + drop if self.domains.has_traps else dispatch
        return self.stack.start + max(self.domains.headroom, pushed)

    @property
    def granule(self) -> int:
        """The distance between two steps. A dispatch rounds sp down to a multiple of it."""
        return max(GRANULE, 1 << (max(1, self.stack.size // _MOST_STEPS) - 1).bit_length())

    @property
    def steps(self) -> range:
        """The least sp that each row of `domain_steps` serves."""
        return range(align_up(self.floor + 4 * GRANULE, self.granule), self.stack.end, self.granule)

    @property
    def landing(self) -> Range:
        """Where the core may push while a thread runs: a handler can be preempted before its first instruction."""
        size = 512 if self.stack.size >= 2048 else 256
        end = align_down(self.stack.end - _UNDER_FIRST_SP, size)
        return Range(end - size, end)

    @property
    def fits(self) -> bool:
        return bool(self.steps) and (not self.threads or self.landing.start >= self.floor)
