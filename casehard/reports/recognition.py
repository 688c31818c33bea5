"""Tells casehard's own reports from other files, so that `--report` replaces nothing else."""

from __future__ import annotations

import re

from casehard.model.text import open_text

HEAD_SIZE = 1 << 16  # of a file, which is enough to tell

# How a report begins. A text report has no marker, so its headline stands for one.
_DOCUMENTS = (
    r'\s*\{\s*"schema":\s*\d+,\s*"command":',
    r'\s*\{\s*"\$schema":[^{]*\{\s*"tool":\s*\{\s*"driver":\s*\{\s*"name":\s*"casehard"',
    r'<\?xml [^>]*>\s*<testsuites name="casehard ',
    r"\s*<!doctype html>\s*<html[^>]*>\s*<head>\s*(<meta [^>]*>\s*)*<title>\w+: casehard ",
)
_HEADLINES = (
    r".+ (meets|does NOT meet|could not be checked by) policy .",
    r"(all [\d,]+ images meet|[\d,]+ of [\d,]+ images FAIL) policy .",
    r".+ -> .+: (hardened with .+, and verified|repacked, and unprotected|NOT written, as|changed$|no change$)",
    r".+: (NOT )?verified\n\s*Property ",
    r".+: \w+(, already hardened)?\nloads 0x",
    r"0x[0-9a-f]{8,} [\w-]+ .+  # \w",
    r"\n.+: \w+, [\d,]+ gadgets?, [\d,]+ reachable$",
    r".+ (boots|does NOT boot) like .+\n  (the same in|with seed) ",
    r".+\n[\d,]+ of [\d,]+ blocks proved ",
    r"0x[0-9a-f]{8,} is (an instruction|a literal|a routine|a pin|the label|filler|data)\b",
    r"Wrote .+, and verified it$",
    r".+ (attests .+\n  asked for by:|does not attest .+\n  )",
    r"(part +core +flash +RAM  protection unit$|.+\n  cores {12}\w)",
)


def is_our_report(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a report of this or an earlier release, in any format."""
    text = open_text(head).read().replace("\r\n", "\n")
    if any(re.match(pattern, text) for pattern in _DOCUMENTS):
        return True
    lines = "\n".join(line[:2000] for line in text.split("\n", 3)[:3])
    return "\0" not in lines and any(re.match(pattern, lines, re.MULTILINE) for pattern in _HEADLINES)
