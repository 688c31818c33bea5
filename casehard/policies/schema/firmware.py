"""The tables that describe firmware, and how it is hardened."""

from __future__ import annotations

from pydantic import Field

from casehard.model.privileged import MOST_ARGUMENTS
from casehard.model.tasks import MOST_TASKS
from casehard.policies.schema.values import (
    Architecture,
    Core,
    Entry,
    Isolation,
    NameOrSpan,
    Pass,
    Size,
    Span,
    Spans,
    Table,
    Text,
    Variant,
    optional,
)


class TargetTable(Table):
    """The part that the firmware runs on. Each key is an option of `harden` too."""

    part: Text = optional("Its name, as `casehard parts` lists it.")
    arch: Architecture = optional("The architecture, where the image does not say or understates the core.")
    base: Size = optional("Where a raw image is loaded.")
    entry: Size = optional("Where an image that is not ELF starts.")
    flash: list[Span] = optional("The part's flash, as ORIGIN:LENGTH.")
    ram: list[Span] = optional("The part's RAM.")
    linker_script: Text = optional("A GNU ld script, relative to this file, that gives flash and ram.")
    devices: list[Span] = optional("Peripherals that the firmware may write, where they are not usual.")
    spare_flash: list[Span] = optional("Flash that is free for the added code.")
    spare_ram: list[Span] = optional("RAM that is free for the shadow stack.")
    stack: Size = optional("The most stack that the firmware needs.")
    key: Text = optional("The file with the device's key for masked images, relative to this one.")


class PartTable(Table):
    """A part that casehard does not know, or the facts that replace those of target.part."""

    arch: Core = optional("The core.")
    other_cores: list[Core] = optional("Any further cores.")
    core_start: list[Text] = optional("Registers through which firmware starts those in its own image.")
    flash: list[Text] = optional("Its flash, as ORIGIN:LENGTH.")
    external_flash: bool = optional("Whether the board decides how much of that flash there is.")
    sectors: list[Text] = optional("How flash is erased, as ORIGIN:LENGTH/SIZE.")
    settings: list[Text] = optional("Configuration words and data memories that an image may load.")
    ram: list[Text] = optional("Its RAM.")
    mirrors: list[Text] = optional("Second addresses of memory, as ORIGIN:LENGTH=ADDRESS.")
    striped: list[Text] = optional("Mirrors that show the words in another order.")
    regions: int = optional("The regions of its MPU, or the entries of its PMP.", ge=0, le=64)
    interrupts: int = optional("How many interrupts it has.", ge=0, le=1024)
    priority_levels: int = optional("How many levels of priority a Cortex-M's interrupts have.", ge=2, le=256)
    remap: list[Text] = optional("Registers that can put RAM where a Cortex-M fetches its vectors.")
    devices: list[Text] = optional("Its peripherals; on a Cortex-M, those outside 0x40000000 to 0x5FFFFFFF.")
    closed: list[Text] = optional("Peripherals that refuse unprivileged stores.")
    rom: list[Text] = optional("Code in ROM that firmware may call.")
    rom_calls_back: bool = optional("Whether that code calls functions of the firmware. Default: true.")
    rom_ram: list[Text] = optional("RAM that this code uses; -SIZE stands for the end of the lowest bank.")
    boot_words: list[Text] = optional("Flash that the boot ROM or the hardware reads at reset.")
    off_at_reset: list[Text] = optional("RAM that firmware must first switch on, or may assign elsewhere.")
    early_watchdog: bool = optional("Whether it has a Kinetis K's watchdog, which must be unlocked just after a reset.")


class HardenTable(Table):
    """How `harden` rewrites the image. `check` does not use these."""

    passes: list[Pass] = optional("The passes; by default store-hardening, shadow-stack and cfi.")
    plugins: list[Text] = optional("Installed plug-in passes to run, in this order.")
    isolation: Isolation = optional("How stores are confined.")
    on_violation: Text = optional("halt, reset, semihost, or a function's name or address.")
    reclaim: bool = optional("Whether old code is overwritten.")
    boot_test: bool = optional("Whether the output is booted beside the original before it is written.")
    masking: Variant = optional("The variant of instruction masking.")
    seal: bool = optional("Whether a masked image is encrypted and authenticated.")


class TaskTable(Table):
    """A task that may start."""

    entry: Entry
    stack: NameOrSpan = optional("Its stack: ORIGIN:LENGTH, or the name of an array.")
    restarts: bool = optional("With isolated: it may be deleted, and another task may then prepare its stack again.")


class TasksTable(Table):
    """The tasks of a kernel. With list, context-integrity holds with no condition."""

    listed: list[TaskTable] = optional("The only tasks that may start.", alias="list")
    at_boot: int = optional("No new task starts once this many have.", ge=1, le=MOST_TASKS)
    isolated: bool = optional("Whether one task is kept from writing another's stack.")
    most: int = optional("The most tasks that the dispatcher keeps track of at one time.", ge=1, le=MOST_TASKS)
    memory: Spans = optional("RAM above the variables that may hold task stacks too: one range, or a list.")


class ArgumentTable(Table):
    """A pointer argument. Arguments count from 0."""

    entry: Text
    pointer: int = Field(ge=0, lt=MOST_ARGUMENTS)
    size: Size = optional("The bytes that it points to.")
    size_from: int = optional("The argument that holds their number.", ge=0, lt=MOST_ARGUMENTS)
    within: Span = optional("Where they must lie; by default, in RAM that the caller may write.")


class TrustedTable(Table):
    """Trusted code. Functions, sections and ranges are trusted only by the rules on instructions."""

    functions: list[Text] = optional("Names of functions, with * and ? as in a shell.")
    sections: list[Text] = optional("Names of sections.")
    ranges: list[Span] = optional("Addresses in the image that is checked, as ORIGIN:LENGTH.")
    entries: list[Entry] = optional("The functions or addresses through which other code may call it.")
    privileged: list[Text] = optional("Names of functions whose stores harden leaves privileged, with * and ?.")
    arguments: list[ArgumentTable] = optional("The pointers that entries of privileged code check.")
    external: list[Span] = optional("Code outside the image that it may call: a ROM, a bootloader or a radio stack.")
    external_vectors: bool = optional("Whether that code takes every exception first, and passes some on.")
    unhardened: list[NameOrSpan] = optional("Functions, with * and ?, and ranges that harden leaves as they are.")
