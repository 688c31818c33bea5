"""Reads the report that the monitor signs, and compares it with what the verifier has measured. report.c writes it."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from Crypto.PublicKey import ECC
from Crypto.Signature import eddsa

from casehard.model.enclaves import DIGEST_SIZE, KEY_SIZE, MOST_ENCLAVES, MeasuredMonitor
from casehard.model.errors import InputError
from casehard.sealing.keys import Key

VERSION = 1
MAGIC, NONCE_SIZE = b"chreport", 32
_CERTIFICATE_MAGIC, _SIGNATURE_SIZE = b"chdevice", 64
_COFACTOR = 8
_HEAD = struct.Struct(f"<8s4I{NONCE_SIZE}s")
_CERTIFICATE = struct.Struct(f"<8s{DIGEST_SIZE}s{KEY_SIZE}s{_SIGNATURE_SIZE}s")


def device_seed(key: Key) -> bytes:
    """Returns the private key of RFC 8032 that the first stage reads."""
    return key.derive("attestation", size=KEY_SIZE)


def _public_key(seed: bytes) -> bytes:
    return ECC.construct(curve="Ed25519", seed=seed).public_key().export_key(format="raw")


def public_key_of(key: Key) -> bytes:
    return _public_key(device_seed(key))


@cache
def _blank_keys() -> frozenset[bytes]:
    """Returns the public keys of fuses that read as one byte throughout. The monitor of release 0.1 signs with them."""
    return frozenset(_public_key(bytes([byte]) * KEY_SIZE) for byte in range(256))


def _is_signed(message: bytes, signature: bytes, public_key: bytes) -> bool:
    """Returns whether the signature holds. Anybody can sign for a point of small order, such as a key of all zeros."""
    try:
        key = eddsa.import_public_key(public_key)
        eddsa.new(key, "rfc8032").verify(message, signature)
    except ValueError:
        return False
    return int((key.pointQ * _COFACTOR).x) != 0


@dataclass(frozen=True)
class Report:
    data: bytes
    caller: int
    running: int  # a mask of the parties' numbers
    nonce: bytes
    monitor: bytes
    digests: tuple[bytes, ...]

    def is_from(self, device: bytes) -> bool:
        """Returns whether the device's key vouches for the monitor's, and that for the rest."""
        _, _, monitor_key, signature = _CERTIFICATE.unpack_from(self.data, _HEAD.size)
        body, last = self.data[:-_SIGNATURE_SIZE], self.data[-_SIGNATURE_SIZE:]
        is_certified = _is_signed(_CERTIFICATE_MAGIC + self.monitor + monitor_key, signature, device)
        return is_certified and _is_signed(body, last, monitor_key)


def read_report(data: bytes) -> Report:
    fixed = _HEAD.size + _CERTIFICATE.size
    if not data.startswith(MAGIC):
        raise InputError(f"it is no report of the monitor, which starts with {MAGIC.decode()}")
    if len(data) < fixed:
        raise InputError(f"the report is cut off after {len(data)} bytes")
    _, version, count, caller, running, nonce = _HEAD.unpack_from(data)
    if version != VERSION:
        raise InputError(f"the report has version {version}; this casehard reads {VERSION}")
    end = fixed + count * DIGEST_SIZE
    if not caller < count <= MOST_ENCLAVES + 1 or len(data) != end + _SIGNATURE_SIZE:
        raise InputError(f"the report is damaged: {len(data)} bytes do not suit what its head says")
    digests = tuple(data[at : at + DIGEST_SIZE] for at in range(fixed, end, DIGEST_SIZE))
    return Report(data, caller, running, nonce, _CERTIFICATE.unpack_from(data, _HEAD.size)[1], digests)


def mismatches(report: Report, device: bytes, nonce: bytes, monitor: MeasuredMonitor) -> Iterator[str]:
    """Yields each reason not to believe that the device with this public key runs the image that has `monitor`."""
    if device in _blank_keys():
        yield "the device's key was never programmed, so anybody can sign with it"
        return
    if not report.is_from(device):
        yield "the report is not signed by this device, or was changed"
        return
    if report.nonce != nonce:
        yield "the report answers another nonce, as one that is replayed does"
    if report.monitor != monitor.digest or len(report.digests) != len(monitor.parties):
        yield "the device runs another monitor, or another table of enclaves"
    for party, found in zip(monitor.parties, report.digests, strict=False):
        if found != party.digest:
            yield f"{party.name} differs from the image"
