"""The public functions. They neither print nor exit, and each imports its steps when it runs, to start quickly."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from casehard.gadgets.selection import GadgetFilter
from casehard.image import destinations
from casehard.model.gadgets import DEFAULT_DEPTH
from casehard.model.options import Options
from casehard.parts import catalogue
from casehard.pipelines.common import PathLike, Progress, collecting_rarely, open_subject, silent
from casehard.policies.lines import with_lines
from casehard.policies.policy import Policy
from casehard.reports.results import (
    Attestation,
    BootTest,
    Check,
    Difference,
    EnclaveImage,
    Execution,
    GadgetCensus,
    Hardening,
    Inspection,
    Location,
    PartList,
    Proof,
    Verification,
)

PolicyLike = Policy | PathLike
DEFAULT_STEPS = 1_000_000_000
DEFAULT_TIMEOUT = 10.0
DEFAULT_SEEDS, DEFAULT_LENGTH = 9, 4.0
RUNTIMES = {"sfi": "runtime/sfi/host", "enclaves": "runtime/enclaves/monitor/include"}


def load_policy(policy: PolicyLike) -> Policy:
    """Reads a TOML file, or takes a built-in policy by its name."""
    if isinstance(policy, Policy):
        return policy
    from casehard.policies import loading

    return loading.load_policy(policy)


def script_files(script: PathLike | None) -> tuple[Path, ...]:
    """A linker script and all that it includes, which no output may replace."""
    if script is None:
        return ()
    from casehard.linker_scripts.reader import read_script

    return read_script(Path(script)).files


def _with_memories(options: Options) -> Options:
    """The options, with flash and RAM from the linker script if they name one."""
    catalogue.choices(options)  # an unknown part is the options' fault, and no image's
    if options.linker_script is None:
        return options
    from casehard.linker_scripts.memories import with_memories

    return with_memories(options, Path(options.linker_script))


def _gate_policy(policy: PolicyLike) -> Policy:
    """The policy for `check` and `diff`. The script is read here, so that workers need not see it."""
    loaded = load_policy(policy)
    return replace(loaded, options=_with_memories(loaded.options))


def _settings(options: Options | None, policy: PolicyLike | None) -> tuple[Options, Policy | None]:
    """The options laid over the policy's, and the policy itself, loaded."""
    loaded = None if policy is None else load_policy(policy)
    options = options or Options()
    options = _with_memories(options.over(loaded.options) if loaded else options)
    return options, loaded


@collecting_rarely()
def inspect(
    image: PathLike, options: Options | None = None, *, policy: PolicyLike | None = None, progress: Progress = silent
) -> Inspection:
    """Lifts an image, and reports its functions and whatever would make `harden` refuse it."""
    from casehard.pipelines import inspection

    options, policy = _settings(options, policy)
    with with_lines(policy.files if policy else ()):
        return inspection.inspect(image, options, progress)


@collecting_rarely()
def init(image: PathLike, options: Options | None = None, *, progress: Progress = silent) -> str:
    """The text of a commented starter policy for an image."""
    from casehard.pipelines.starter import starter

    return starter(image, _settings(options, None)[0], progress)


@collecting_rarely()
def harden(
    image: PathLike,
    output: PathLike,
    options: Options | None = None,
    *,
    policy: PolicyLike | None = None,
    list_gadgets: bool = False,
    progress: Progress = silent,
) -> Hardening:
    """Rewrites an image, verifies and boots the new file's bytes, and only then writes it to `output`.

    Raises InputError for a file or option that cannot be used, RefusalError for firmware that cannot be
    hardened safely, and PolicyError for a result that misses the policy. An existing `output` then stays as it was.
    """
    from casehard.pipelines import hardening

    options, policy = _settings(options, policy)
    if options.linker_script is not None:
        destinations.check(Path(output), *script_files(options.linker_script))
    with with_lines(policy.files if policy else ()):
        return hardening.harden(image, output, options, policy, list_gadgets, progress)


@collecting_rarely()
def verify(
    image: PathLike, options: Options | None = None, *, policy: PolicyLike | None = None, progress: Progress = silent
) -> Verification:
    """Derives the properties from an image's bytes, and requires what the policy does or the manifest claims."""
    from casehard.pipelines.verification import verification

    options, policy = _settings(options, policy)
    subject = open_subject(image, options, trusts_manifest=True)
    progress("verifying")
    return verification(subject, os.fspath(image), policy.required if policy else None)


def boot_test(
    original: PathLike,
    hardened: PathLike,
    options: Options | None = None,
    *,
    policy: PolicyLike | None = None,
    arguments: Sequence[str] = (),
    seeds: int = DEFAULT_SEEDS,
    length: float = DEFAULT_LENGTH,
    progress: Progress = silent,
) -> BootTest:
    """Boots both images with made-up devices, and compares what they do. `length` is in multiples of `harden`'s."""
    from casehard.pipelines import booting

    return booting.boot_test(original, hardened, _settings(options, policy)[0], arguments, seeds, length, progress)


@collecting_rarely()
def gadgets(
    image: PathLike,
    options: Options | None = None,
    *,
    policy: PolicyLike | None = None,
    depth: int | None = None,
    select: GadgetFilter | None = None,
    fold: bool = False,
    progress: Progress = silent,
) -> GadgetCensus:
    """Lists the gadgets of up to `depth` instructions. What is reachable follows from the verifier alone."""
    from casehard.pipelines.census import census

    options, policy = _settings(options, policy)
    if depth is None:
        depth = policy.depth if policy else DEFAULT_DEPTH
    return census(image, options, depth, select, fold, progress)


def check(
    images: PathLike | Iterable[PathLike],
    policy: PolicyLike,
    *,
    baseline: PathLike | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    list_gadgets: bool = False,
    progress: Progress = silent,
) -> Check:
    """Judges images against a policy. One that cannot be read has an `error` in the result, and the rest go on."""
    from casehard.pipelines import gate

    paths = [images] if isinstance(images, str | os.PathLike) else images
    return gate.check(paths, _gate_policy(policy), baseline, jobs, scheduler, list_gadgets, progress)


def diff(old: PathLike, new: PathLike, *, policy: PolicyLike = "audit", progress: Progress = silent) -> Difference:
    """Compares two images, as the policy sees them, or two JSON reports."""
    from casehard.pipelines import comparison

    return comparison.diff(old, new, _gate_policy(policy), progress)


@collecting_rarely()
def prove(
    original: PathLike,
    hardened: PathLike,
    *,
    policy: PolicyLike | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    jobs: int | None = None,
    second_opinion: bool = True,
    progress: Progress = silent,
) -> Proof:
    """Shows, block by block, that a hardened image does what its original does. It needs the extra `prove`.

    `timeout` is in seconds for each question to the solver. Raises InputError for images that do not belong together.
    """
    from casehard.pipelines import proof

    loaded = None if policy is None else load_policy(policy)
    return proof.prove(original, hardened, loaded, timeout, jobs, second_opinion, progress)


@collecting_rarely()
def enclave(
    kernel: PathLike, output: PathLike, policy: PolicyLike, *, key: PathLike | None = None, progress: Progress = silent
) -> EnclaveImage:
    """Joins a RISC-V kernel, the policy's enclaves and the monitor, verifies the image, and only then writes it.

    `key` is the file with the device's secret, which is made if there is none. It raises what `harden` does.
    """
    from casehard.pipelines import enclaves

    loaded = load_policy(policy)
    with with_lines(loaded.files):
        return enclaves.build(kernel, output, _settings(Options(key=key), loaded)[0], loaded, progress)


def attest(
    report: PathLike,
    image: PathLike,
    nonce: bytes,
    *,
    public_key: bytes | None = None,
    key: PathLike | None = None,
    policy: PolicyLike | None = None,
) -> Attestation:
    """Checks that the device with this key has answered `nonce`, and has booted `image`, which `enclave` wrote."""
    from casehard.pipelines import attestation

    return attestation.attest(report, image, nonce, public_key, _settings(Options(key=key), policy)[0])


def locate(image: PathLike, address: int, *, original: PathLike | None = None) -> Location:
    """Maps an address in a hardened image back. `original` adds its symbols and, from its DWARF, the source line."""
    from casehard.pipelines import location

    return location.locate(image, address, original)


def run(
    image: PathLike,
    options: Options | None = None,
    *,
    policy: PolicyLike | None = None,
    arguments: Sequence[str] = (),
    steps: int = DEFAULT_STEPS,
    console: Callable[[bytes], object] = lambda _: None,
    stdin: Callable[[int], bytes] | None = None,
) -> Execution:
    """Runs a plain, masked or sealed RV32 image on the model of the core. `console` gets what it prints."""
    from casehard.pipelines.execution import execute, machine_for

    return execute(machine_for(image, _settings(options, policy)[0], " ".join(arguments), console, stdin), steps)


def find_parts(word: str = "") -> PartList:
    """The parts whose names hold `word`, or else those that `--part WORD` may mean. Raises InputError for none."""
    return PartList(tuple(catalogue.search(word)))


def write_runtime(kind: str, folder: Path) -> list[Path]:
    """Copies the C files for a host or a kernel into a folder.

    A file that is there already must be the same, as its user may have changed it.
    """
    sources = sorted(Path(__file__).parent.joinpath(RUNTIMES[kind]).glob("*.[chS]"))
    return destinations.copy_into(sources, folder)
