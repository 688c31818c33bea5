"""Runs the parts of a benchmark that its command line names."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path


def run_named(parts: Mapping[str, Callable[[Path], bool]]) -> None:
    """Runs the named steps, or all, each in a scratch folder. The exit status says whether all have passed."""
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"unknown part {unknown.pop()}; choose among {', '.join(parts)}")
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = [parts[name](Path(scratch)) for name in sys.argv[1:] or parts]
    sys.exit(0 if all(outcomes) else 1)
