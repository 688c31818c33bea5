"""The tables under `[enclaves]`."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from casehard.model.enclaves import STARTS
from casehard.policies.schema.values import Size, Span, Table, Text, one_of, optional

Start = Annotated[str, *one_of(STARTS)]


class KernelTable(Table):
    """The kernel, which runs in user mode."""

    ram: Span = Field(description="The RAM that it was linked for, with its stack.")
    devices: list[Span] = optional("The peripherals that it may read and write.")
    accepts: list[Text] = optional("The enclaves that may send it messages. Default: all.")


class EnclaveTable(Table):
    """A task that is linked on its own."""

    image: Text = Field(description="Its file, relative to this one.")
    ram: Span = Field(description="The RAM that it was linked for, with its stack.")
    devices: list[Span] = optional("The peripherals that it alone may read and write.")
    start: Start = optional("Who starts and schedules it: the monitor, at boot, or the kernel. Default: boot.")
    trusts: list[Text] = optional("The enclaves to which it may hand over the core.")
    accepts: list[Text] = optional("The enclaves, or kernel, that may send it messages. Default: all.")
    harden: bool = optional("Whether it also gets store checks, a shadow stack and CFI.")
    stack: Size = optional("With harden: the most stack that it needs.")


class BufferTable(Table):
    """RAM that two share."""

    ram: Span
    between: list[Text] = Field(min_length=2, max_length=2, description="Two enclaves, or one and kernel.")


class EnclavesTable(Table):
    """A RISC-V kernel and its enclaves, for `casehard enclave`."""

    monitor_flash: Span = optional("Flash for the first stage and the monitor.")
    monitor_ram: Span = optional("RAM for the monitor.")
    mtime: Size = optional("The address of the timer. Default: 0x0200bff8.")
    mtimecmp: Size = optional("The address of its comparator. Default: 0x02004000.")
    slice: int = optional("The ticks of that timer in one turn. Default: 10000.", ge=1, lt=1 << 31)
    pmp_entries: int = optional("How many the core has. Default: 16.", ge=1, le=64)
    grain: Size = optional("The smallest range that its PMP can protect. Default: 4.")
    key_address: Size = optional("Where the part holds its key. By default, the image does.")
    semihosting: bool = optional("Whether the monitor passes output and exits on to a debugger.")
    kernel: KernelTable = optional("The kernel.")
    tasks: dict[str, EnclaveTable] = optional("The enclaves, by name.")
    buffers: dict[str, BufferTable] = optional("Shared RAM, by name.")
