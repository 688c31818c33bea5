"""Overviews built by hand."""

from dataclasses import replace
from datetime import date

from casehard.model.assessment import (
    Assessment,
    Level,
    Mitigation,
    PolicyFinding,
    Presence,
    Region,
    SourceLine,
    Standing,
    Use,
    WaiverState,
    WaiverUse,
)
from casehard.model.findings import CORE_PROPERTIES, Property, Rule, Status, Verdict
from casehard.model.gadgets import Ability, Ending, Gadget, GadgetCounts, Reason
from casehard.reports.overview import Overview

HOSTILE = (
    "</script><script>window.ran=1</script><img src=x onerror=window.ran=1><!-- ]]> &amp; \"' {{7*7}} {0} [a](1) "
    "[[ATTACHMENT|a]] \x00\x1b[2J\u202e\udcff\ufffe\n\u00e9"
)
HOSTILE_AS_SHOWN = HOSTILE[: HOSTILE.index("\x00")] + r"\x00\x1b[2J\u202e\udcff\ufffe\n" + "\u00e9"

REGIONS = (
    Region("FLASH", Use.FLASH, 0x0800_0000, 128 << 10),
    Region("RAM", Use.RAM, 0x2000_0000, 32 << 10),
    Region(".text", Use.CODE, 0x0800_0000, 0xB400),
    Region(".rodata", Use.CONSTANTS, 0x0800_B400, 0x2A00),
    Region(".casehard", Use.ADDED, 0x0800_DE00, 0x1C40),
    Region(".data and .bss", Use.VARIABLES, 0x2000_0000, 0x2400),
    Region("records", Use.RECORDS, 0x2000_5F80, 0x60),
    Region("shadow stack", Use.SHADOW, 0x2000_5FE0, 0x1000),
    Region("guard", Use.GUARD, 0x2000_6FE0, 32),
    Region("stack", Use.STACK, 0x2000_7000, 0x1000),
)
WAIVERS = (
    WaiverUse("forbidden-instruction", "function boot", "runs before any input", date(2031, 1, 31), WaiverState.USED),
    WaiverUse("unchecked-call", "function old_hook", "removed in the next release", None, WaiverState.UNUSED),
    WaiverUse("gadget-budget", "every image", "until the parser is replaced", date(2020, 6, 1), WaiverState.EXPIRED),
)


def finding(**fields):
    usual = {
        "rule": "unconfined-store",
        "level": Level.ERROR,
        "address": 0x0800_1234,
        "function": "uart_receive",
        "instructions": ("ldr r3, [r0, #4]", "str r1, [r3]"),
        "message": "this store may reach protected memory",
        "remedy": "harden with --pass store-hardening",
        "fingerprint": "5f1c",
    }
    return PolicyFinding(**usual | fields)


def gadget(number):
    """Returns a gadget whose every field follows from the number, so a test can work out what a search must find."""
    reachable = number % 5 == 0
    return Gadget(
        address=0x0800_0000 + 2 * number,
        code=number.to_bytes(4, "little"),
        text=f"movs r{number % 7}, #{number % 251}; ldr r1, [r2, #{number % 31 * 4}]; pop {{r4, pc}}",
        ending=list(Ending)[number % 4],
        abilities=(Ability.LOAD, Ability.PIVOT) if number % 3 == 0 else (Ability.READ,),
        function=f"function_{number // 100}_body",
        reason=Reason.ENTRY if reachable else Reason.NO_WAY_IN,
        reachable=reachable,
        return_site=False,
        unconfined_store=False,
        stitchable=False,
    )


def image(name="build/app.elf", findings=(), **fields):
    usual = {"passed": not any(entry.fails for entry in findings), "rules": ("unconfined-store", "unchecked-call")}
    return Assessment(image=name, findings=tuple(findings), **usual | fields)


def unreadable(name="build/broken.elf", error="the ELF header is cut short"):
    return Assessment(image=name, passed=False, error=error)


def overview(*images, **fields):
    named = {"unreadable-image"}
    for entry in images:
        named |= {*entry.rules, *(found.rule for found in entry.findings)}
    usual = {
        "command": "check",
        "version": "1.2.3",
        "passed": all(entry.passed for entry in images),
        "headline": "the headline",
        "policy": "hardened",
        "rules": {rule: Rule(rule, f"about {rule}", f"what {rule} means", "put it right") for rule in sorted(named)},
    }
    return Overview(images=images, **usual | fields)


def full_image(name="build/app.elf"):
    """Returns an image with something in every field."""
    findings = [
        finding(rule="stack-canary", level=Level.NOTE, address=None, function="", instructions=(), message="no canary"),
        finding(standing=Standing.KNOWN, address=0x0800_2000, function="memcpy", fingerprint="77aa"),
        finding(rule="forbidden-instruction", standing=Standing.WAIVED, waiver="runs before any input"),
        finding(standing=Standing.NEW, source=SourceLine("src/uart.c", 42)),
    ]
    properties = [Verdict(name, Status.HOLDS, Status.HOLDS) for name in CORE_PROPERTIES]
    properties[0] = replace(properties[0], status=Status.FAILS)
    properties[3] = replace(properties[3], status=Status.CONDITIONAL, conditions=("the tasks' stacks are as listed",))
    return image(
        name,
        findings,
        arch="armv7m",
        sha256="9c" * 32,
        flash=64_064,
        properties=tuple(properties),
        summary=GadgetCounts(2140, 27, 310, 0, 4),
        summary_before=GadgetCounts(2276, 2276, 0, 611, 1890),
        mitigations=(
            Mitigation("stack canaries", Presence.PRESENT, "41 functions call __stack_chk_fail"),
            Mitigation("BTI", Presence.NOT_AVAILABLE, "ARMv7-M has no landing pads"),
        ),
        regions=REGIONS,
        not_analysed=("code in RAM",),
        assumptions=("the stack is 4 KiB",),
        gadgets=tuple(map(gadget, range(40))),
    )


def hostile_overview(text=HOSTILE):
    """Returns an overview in which `text` stands wherever an image or a policy can put a string."""
    texts = dict.fromkeys(("rule", "function", "message", "remedy", "fingerprint"), text)
    found = finding(**texts, instructions=(text,), source=SourceLine(text, 1))
    assessed = image(
        text,
        [found, replace(found, standing=Standing.WAIVED, waiver=text)],
        arch=text,
        rules=(text,),
        properties=(Verdict(Property.FORWARD_CFI, Status.CONDITIONAL, None, (text,)),),
        mitigations=(Mitigation(text, Presence.ABSENT, text),),
        regions=(Region(text, Use.FLASH, 0, 64), Region(text, Use.CODE, 0, 8)),
        not_analysed=(text,),
        assumptions=(text,),
        gadgets=(replace(gadget(0), text=text, function=text),),
    )
    waivers = (WaiverUse(text, text, text, None, WaiverState.UNUSED),)
    return overview(assessed, unreadable(text, text), headline=text, policy=text, waivers=waivers, changes=(text,))
