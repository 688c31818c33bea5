"""`enclave`: joins a kernel, its enclaves and the monitor, verifies the image, and writes it."""

from __future__ import annotations

import os
import re
from pathlib import Path

from casehard.image.elf_writer import write_elf
from casehard.image.image import Image
from casehard.isa.riscv.core import declared_extensions
from casehard.model.enclaves import KERNEL, Party, System, key_of
from casehard.model.errors import InputError, PolicyKeyError, RefusalError
from casehard.model.options import RISC_V, Options
from casehard.passes.enclaves.composition import compose, require_room
from casehard.passes.enclaves.parts import Part, enclave_part, flash_of, kernel_part
from casehard.pipelines.account import verified
from casehard.pipelines.common import PathLike, Progress, open_subject
from casehard.pipelines.outputs import DeviceKey, checked_paths, output_files, write_outputs
from casehard.policies.policy import Policy
from casehard.reports.results import EnclaveImage
from casehard.sealing.attestation import device_seed, public_key_of
from casehard.survey.subject import Subject


def _with_keys(text: str) -> str:
    """The text with policy keys in place of flags, as this command takes the target from the policy alone."""
    return re.sub(r"--(arch|base|entry|spare-flash|flash)\b", r"target.\1", text)


def _open_kernel(path: PathLike, options: Options) -> Subject:
    try:
        kernel = open_subject(path, options)
    except InputError as error:
        raise InputError(_with_keys(str(error))) from error
    start, extensions = kernel.image.loaded[0].start, declared_extensions(kernel.image.isa)
    if kernel.arch not in RISC_V:
        raise InputError(f"{os.fspath(path)} is for {kernel.arch}, and enclaves are for RISC-V")
    if kernel.is_rewritten:
        raise RefusalError(start, "casehard has already rewritten this kernel", "give the original")
    if extensions is not None and "m" not in extensions:
        remedy = "the monitor needs it, so take a kernel that has it"
        raise RefusalError(start, "the kernel is built without the extension M", remedy)
    return kernel


def _open_enclave(party: Party, arch: str) -> Image:
    try:
        task = open_subject(party.image, Options(arch=arch if Path(party.image).suffix.lower() != ".elf" else None))
    except InputError as error:
        raise PolicyKeyError(party.key("image"), str(error)) from error
    if task.image.format == "raw":
        raise PolicyKeyError(party.key("image"), "it does not say where it loads; give an ELF, HEX or S-record file")
    if task.arch != arch:
        raise PolicyKeyError(party.key("image"), f"it is for {task.arch}, and the kernel for {arch}")
    if task.is_rewritten:
        problem = "casehard has already rewritten it; give the original and harden = true"
        raise PolicyKeyError(party.key("image"), problem)
    return task.image


def _device_key(system: System, options: Options, *others: Path) -> DeviceKey | None:
    if system.key_address is None and options.key is None:
        raise InputError("enclaves need --key FILE, the device's secret; casehard makes the file if there is none")
    if system.key_address is not None and options.key is not None:
        raise PolicyKeyError(key_of("key-address"), "the part holds its own key, so give no key file")
    return None if options.key is None else DeviceKey(Path(options.key), *others)


def _parts(system: System, kernel: Subject, progress: Progress) -> list[Part]:
    """Opens and prepares the kernel and each enclave. A refusal names the one that it is about."""
    arch = kernel.arch
    images = [kernel.image, *(_open_enclave(party, arch) for party in system.parties[1:])]
    pairs = list(zip(system.parties, images, strict=True))
    require_room(system, arch)
    system.require_apart([(flash_of(system, party, image), party.key("image")) for party, image in pairs])
    parts = []
    for party, image in pairs:
        progress(f"preparing {party.name}")
        try:
            if party.name == KERNEL:
                parts.append(kernel_part(system, image, arch, kernel.options))
            else:
                parts.append(enclave_part(system, party, image, arch))
        except RefusalError as refusal:
            reason, remedy = f"in {party.name}, {refusal.reason}", _with_keys(refusal.remedy)
            raise RefusalError(refusal.address, reason, remedy) from refusal
    return parts


def build(kernel: PathLike, output: PathLike, options: Options, policy: Policy, progress: Progress) -> EnclaveImage:
    system, name, path = options.enclaves, os.fspath(output), Path(output)
    if system is None:
        raise InputError(f"{policy.name} has no table [enclaves]")
    enclave_files = (party.image for party in system.parties[1:])
    inputs = [Path(given) for given in (kernel, *policy.files, *enclave_files, options.key) if given]
    written = checked_paths(path, *inputs)
    device, source = _device_key(system, options, *written), _open_kernel(kernel, options)
    parts = _parts(system, source, progress)
    data = write_elf(compose(system, parts, source.arch, device_seed(device.key) if device else None))

    progress("verifying")
    result = Subject(data, name, Options(enclaves=system))
    found, monitor = verified(result, name), result.derivation.monitor
    assert monitor  # or the image would have failed
    outputs = output_files(path, data, result.image, source.image)
    notes = [note for part in parts for note in part.notes]
    if device:
        notes += [*device.notes(), f"{name} holds the device's key: keep it as secret as that"]
    write_outputs(outputs, device, private=device is not None)
    return EnclaveImage(
        kernel=os.fspath(kernel),
        output=name,
        arch=source.arch,
        parties=monitor.parties,
        monitor_flash=monitor.flash,
        monitor_ram=monitor.ram,
        counts=parts[0].counts,
        public_key=public_key_of(device.key) if device else None,
        properties=found.properties,
        assumptions=(*source.assumptions, *(text for part in parts for text in part.assumptions), *found.assumptions),
        notes=tuple(notes),
    )
