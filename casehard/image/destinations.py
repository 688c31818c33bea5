"""Writes every file that casehard makes: images, companions, reports, keys and runtime sources.

`check` fails before the work starts if a name cannot take an output. `write` only notes the bytes, until the outermost
`together` ends. They are then staged in temporary files, and renamed with signals held back. So a failure or a signal
leaves all the old files or all the new ones, and no temporary file.
"""

from __future__ import annotations

import os
import secrets
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from casehard.image import files
from casehard.model.errors import InputError, file_errors

KEY_MAGIC = "casehard-key"
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_ENDING_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)
]


@dataclass(frozen=True)
class _Output:
    path: Path  # as the user gave it
    target: Path  # with links followed
    data: bytes
    is_private: bool
    replaces: bool


@dataclass
class Batch:
    """Outputs that change together. `announce` runs once all are staged; if it fails, none is written."""

    outputs: list[_Output] = field(default_factory=list)
    announce: Callable[[], object] = lambda: None


_batch = ContextVar[Batch | None]("batch", default=None)


def is_same_file(path: Path, other: Path) -> bool:
    """Whether two names lead to one file, or will once it is made."""
    with suppress(OSError, ValueError):
        return os.path.realpath(path) == os.path.realpath(other) or path.samefile(other)
    return False


def standard_stream(path: Path) -> int | None:
    """Returns 1 or 2 if the name stands for standard output or standard error, as `-` and `/dev/stdout` do."""
    for descriptor in (1, 2):
        with suppress(OSError, ValueError):
            if str(path) == "-" or os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def head(path: Path, size: int) -> bytes:
    """The first bytes of what an output would replace: none if there is no such file. Call `check` first."""
    with file_errors(f"cannot write {path}"), suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(size)
    return b""


def check(path: Path, *others: Path) -> None:
    """Fails if `path` cannot take an output, or is a key, or is one of the `others` that the command uses."""
    with file_errors(f"cannot write {path}"):
        with suppress(FileNotFoundError, NotADirectoryError):
            if not stat.S_ISREG(path.stat().st_mode):
                raise InputError(f"cannot write {path}: it is not a regular file")
        if not path.parent.is_dir():
            raise InputError(f"cannot write {path}: {path.parent} is not a folder")
        if standard_stream(path):
            raise InputError(f"cannot write {path}: it is standard output or standard error; name a file")
        if KEY_MAGIC.encode() in head(path, 64).replace(b"\0", b"").lower()[: len(KEY_MAGIC) + 8]:
            raise InputError(f"cannot write {path}: it is a device's key")
        for other in others:
            if is_same_file(path, other):
                raise InputError(f"cannot write {path}: it would replace {other}")
        tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()


def write(path: Path, data: bytes, private: bool = False, replaces: bool = True) -> None:
    """Writes a file, with the others of its batch. Only its owner can read a `private` one."""
    target = Path(os.path.realpath(path)) if replaces else Path(os.path.realpath(path.parent), path.name)
    with together() as batch:
        if any(output.target == target for output in batch.outputs):
            raise InputError(f"cannot write {path}: two outputs have that name")
        batch.outputs.append(_Output(path, target, data, private, replaces))


def together() -> AbstractContextManager[Batch]:
    """Collects what is written inside, and commits it unless an exception is raised. An inner one joins the outer."""
    outer = _batch.get()
    return nullcontext(outer) if outer else at_once()


@contextmanager
def at_once() -> Iterator[Batch]:
    """The same as `together`, but it commits at its own end even inside another, as scratch files need."""
    token = _batch.set(batch := Batch())
    try:
        yield batch
    finally:
        _batch.reset(token)
    _commit(batch)


class _HeldSignals:
    """Holds back the signals that end a process, and delivers them on leaving.

    A signal mask would not do: it covers one thread, and libraries start others.
    """

    def __enter__(self) -> _HeldSignals:
        self._arrived, self._interrupts = list[int](), False
        may_handle = threading.current_thread() is threading.main_thread()
        numbers = [n for n in _ENDING_SIGNALS if may_handle and signal.getsignal(n) not in (signal.SIG_IGN, None)]
        self._handlers = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def _note(self, number: int, _frame: object) -> None:
        self._arrived.append(number)
        if self._interrupts:
            self._interrupts = False
            raise KeyboardInterrupt

    def run_interruptibly(self, step: Callable[[], object]) -> None:
        """Runs a step that may wait for ever, as a write to a pipe does. A signal, now or earlier, abandons it."""
        self._interrupts = True
        try:
            if self._arrived:
                raise KeyboardInterrupt
            step()
        finally:
            self._interrupts = False

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        for number in self._arrived:
            signal.raise_signal(number)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _temporary_name(output: _Output, cleanup: ExitStack) -> Path:
    name = output.target.with_name(f".casehard-{secrets.token_hex(8)}")
    cleanup.callback(_remove, name)
    return name


def _stage(output: _Output, cleanup: ExitStack) -> tuple[Path, Path | None]:
    """Returns a temporary file with the new bytes, and one with the old ones if there are any."""
    new, old = _temporary_name(output, cleanup), None
    with file_errors(f"cannot write {output.path}"):
        with os.fdopen(os.open(new, _NEW_FILE, 0o600 if output.is_private else 0o666), "wb") as file:
            file.write(output.data)
            file.flush()
            os.fsync(file.fileno())
        if output.replaces and output.target.exists():
            if not output.is_private:
                shutil.copymode(output.target, new)
            old = _temporary_name(output, cleanup)
            try:
                os.link(output.target, old)
            except OSError:  # FAT and some network drives have no hard links
                shutil.copy(output.target, old)
    return new, old


def _flush_folder(folder: Path) -> None:
    """Flushes a folder where the system can: an image is lost if a power cut takes its key's name."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _put_in_place(output: _Output, new: Path) -> None:
    with file_errors(f"cannot write {output.path}"):
        if output.replaces:
            new.replace(output.target)
            return
        try:
            os.link(new, output.target)  # unlike a rename, it fails if the name is taken, even by a dangling symlink
        except FileExistsError as error:
            raise InputError(f"cannot write {output.path}: it exists, and a key overwrites nothing") from error
    _flush_folder(output.target.parent)


def _take_back(output: _Output, old: Path | None) -> None:
    with file_errors(f"cannot restore {output.path}"):
        if old:
            old.replace(output.target)
        else:
            output.target.unlink()


def _commit(batch: Batch) -> None:
    with _HeldSignals() as signals, ExitStack() as cleanup, ExitStack() as rollback:
        staged = [_stage(output, cleanup) for output in batch.outputs]
        signals.run_interruptibly(batch.announce)
        for output, (new, old) in zip(batch.outputs, staged, strict=True):
            _put_in_place(output, new)
            rollback.callback(_take_back, output, old)
        rollback.pop_all()


def copy_into(sources: list[Path], folder: Path) -> list[Path]:
    """Copies files into a folder, unless one of the same name there differs. Returns the copies' paths."""
    copies = {folder / source.name: source.read_bytes() for source in sources}
    with file_errors(f"cannot make the folder {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
    with together():
        for path, data in copies.items():
            check(path)
            if path.exists() and files.read_bytes(path) != data:
                raise InputError(f"cannot write {path}: it exists, and differs; remove it, or name another folder")
            write(path, data)
    return list(copies)
