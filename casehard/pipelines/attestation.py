"""`attest`: checks a device's signed report against an image."""

from __future__ import annotations

import os
from pathlib import Path

from casehard.image import files
from casehard.model.enclaves import KEY_SIZE
from casehard.model.errors import InputError
from casehard.model.options import Options
from casehard.model.text import open_text
from casehard.pipelines.common import PathLike, open_subject
from casehard.reports.results import Attestation
from casehard.sealing import attestation
from casehard.sealing.attestation import MAGIC, NONCE_SIZE, Report
from casehard.sealing.keys import read_key

_LARGEST_REPORT = 64 << 10
_NO_ENCLAVES = "it is no RISC-V image that `casehard enclave` has built"


def _read(path: Path) -> Report:
    """Reads a report as the monitor wrote it, or in hexadecimal digits, as a console shows it."""
    data = files.read_bytes(path)
    try:
        if len(data) > _LARGEST_REPORT:
            raise InputError(f"the file has {len(data)} bytes, which is too large for a report")
        if not data.startswith(MAGIC):
            digits = "".join(open_text(data).read().rstrip("\x1a").split())
            data = bytes.fromhex(digits[: len(digits) & -2]) if digits.lower().startswith(MAGIC.hex()) else data
        return attestation.read_report(data)
    except ValueError as error:
        raise InputError(f"{path}: the report holds more than hexadecimal digits") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _device(public_key: bytes | None, options: Options) -> bytes:
    """The device's public key: as given, or derived from its key file."""
    if public_key is None:
        if options.key is None:
            raise InputError("give the device's public key with --public-key, or its key file with --key")
        return attestation.public_key_of(read_key(Path(options.key)))
    if len(public_key) != KEY_SIZE:
        raise InputError(f"a public key has {KEY_SIZE} bytes, not {len(public_key)}")
    return public_key


def attest(report: PathLike, image: PathLike, nonce: bytes, public_key: bytes | None, options: Options) -> Attestation:
    if len(nonce) != NONCE_SIZE:
        raise InputError(f"a nonce has {NONCE_SIZE} bytes, not {len(nonce)}")
    found, device, subject = _read(Path(report)), _device(public_key, options), open_subject(image, options)
    if (monitor := subject.derivation.monitor) is None:
        why = subject.derivation.findings[0].message if subject.has_enclaves else _NO_ENCLAVES
        raise InputError(f"{os.fspath(image)}: {why}")
    problems = list(attestation.mismatches(found, device, nonce, monitor))
    problems += [f"the image fails verification: {one.message} ({one.rule})" for one in subject.derivation.findings]
    members = () if problems else monitor.parties
    return Attestation(
        report=os.fspath(report),
        image=os.fspath(image),
        passed=not problems,
        problems=tuple(problems),
        caller=members[found.caller].name if members else None,
        running=tuple(member.name for member in members if found.running >> member.number & 1),
    )
