"""The calls of Arm's "Semihosting for AArch32 and AArch64", which RISC-V shares, that C libraries make.

The firmware gets a console and a clock that counts its instructions. It gets no file or command of the host.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from itertools import count

from casehard.emulation.masked_core.memory import RAM_END, Memory, in_ram
from casehard.emulation.masked_core.state import WORD, OpenFile, State

_E2BIG, _EBADF, _EACCES, _EFAULT, _EINVAL, _EMFILE, _ENOTTY, _ESPIPE, _ENOSYS = 7, 9, 13, 14, 22, 24, 25, 29, 38
_APPLICATION_EXIT = 0x20026
_FEATURES = b"SHFB\x03"  # SYS_EXIT_EXTENDED, and a standard error apart from standard output
_FILES = {b":tt": None, b":semihosting-features": _FEATURES}
_MOST_OPEN = 64
_NANOSECONDS = 1_000_000_000


class _CallError(Exception):
    def __init__(self, errno: int) -> None:
        self.errno = errno


class Semihosting:
    def __init__(
        self,
        state: State,
        memory: Memory,
        argument: str,
        console: Callable[[bytes], object],
        stdin: Callable[[int], bytes] | None,
    ) -> None:
        self._state, self._memory, self._console = state, memory, console
        self._argument = argument.encode(errors="surrogateescape")
        self._stdin = stdin or (lambda size: b"")
        self._calls: dict[int, Callable[[int], int]] = {
            0x01: self._open,
            0x02: self._close,
            0x03: self._write_character,
            0x04: self._write_string,
            0x05: self._write,
            0x06: self._read,
            0x07: lambda _: next(iter(self._stdin(1)), -1),  # SYS_READC
            0x08: lambda block: self._words(block, 1)[0] >> 31,  # SYS_ISERROR
            0x09: self._is_console,
            0x0A: self._seek,
            0x0C: lambda block: len(self._file(self._words(block, 1)[0]).content or b""),  # SYS_FLEN
            0x10: lambda _: state.nanoseconds * 100 // _NANOSECONDS,  # SYS_CLOCK
            0x11: lambda _: state.nanoseconds // _NANOSECONDS,  # SYS_TIME
            0x13: lambda _: state.errno,  # SYS_ERRNO
            0x15: self._command_line,
            0x16: self._heap_info,
            0x18: lambda reason: self._exit(reason, 0),  # SYS_EXIT
            0x20: lambda block: self._exit(*self._words(block, 2)),  # SYS_EXIT_EXTENDED
            0x30: self._elapsed,
            0x31: lambda _: _NANOSECONDS,  # SYS_TICKFREQ
        }

    def call(self, number: int, parameter: int) -> int:
        try:
            if number not in self._calls:
                raise _CallError(_ENOSYS)
            return self._calls[number](parameter)
        except _CallError as error:
            self._state.errno = error.errno
            return -1

    def _get(self, address: int, size: int) -> bytes:
        if size and not in_ram(address, size):
            raise _CallError(_EFAULT)
        return self._memory.read(address, size) if size else b""

    def _put(self, address: int, data: bytes) -> None:
        if data:
            if not in_ram(address, len(data)):
                raise _CallError(_EFAULT)
            self._memory.write(address, data)

    def _words(self, block: int, number: int) -> tuple[int, ...]:
        return struct.unpack(f"<{number}I", self._get(block, 4 * number))

    def _file(self, handle: int) -> OpenFile:
        if handle not in self._state.files:
            raise _CallError(_EBADF)
        return self._state.files[handle]

    def _open(self, block: int) -> int:
        address, mode, length = self._words(block, 3)
        name, files = self._get(address, min(length, 32)), self._state.files
        if name not in _FILES or (_FILES[name] and mode > 1):
            raise _CallError(_EACCES)
        if len(files) >= _MOST_OPEN:
            raise _CallError(_EMFILE)
        handle = next(handle for handle in count(1) if handle not in files)
        files[handle] = OpenFile(_FILES[name])
        return handle

    def _close(self, block: int) -> int:
        if self._state.files.pop(self._words(block, 1)[0], None) is None:
            raise _CallError(_EBADF)
        return 0

    def _write_character(self, address: int) -> int:
        self._console(self._get(address, 1))
        return 0

    def _write_string(self, address: int) -> int:
        text = bytearray()
        while (character := self._get(address + len(text), 1)) != b"\0":
            text += character
        self._console(bytes(text))
        return 0

    def _write(self, block: int) -> int:
        """SYS_WRITE. Like SYS_READ, it returns the number of bytes that are left over."""
        handle, address, size = self._words(block, 3)
        try:
            if self._file(handle).content is not None:
                raise _CallError(_EBADF)
            self._console(self._get(address, size))
        except _CallError as error:
            self._state.errno = error.errno
            return size
        return 0

    def _read(self, block: int) -> int:
        handle, address, size = self._words(block, 3)
        if handle not in self._state.files or not in_ram(address, size):
            self._state.errno = _EFAULT if handle in self._state.files else _EBADF
            return size
        content, position = self._file(handle)
        data = self._stdin(size)[:size] if content is None else content[position : position + size]
        self._state.files[handle] = OpenFile(content, position + len(data))
        self._put(address, data)
        return size - len(data)

    def _is_console(self, block: int) -> int:
        if self._file(self._words(block, 1)[0]).content is None:
            return 1
        self._state.errno = _ENOTTY
        return 0

    def _seek(self, block: int) -> int:
        handle, position = self._words(block, 2)
        content = self._file(handle).content
        if content is None or position > len(content):
            raise _CallError(_ESPIPE if content is None else _EINVAL)
        self._state.files[handle] = OpenFile(content, position)
        return 0

    def _command_line(self, block: int) -> int:
        address, size = self._words(block, 2)
        if len(self._argument) >= size:
            raise _CallError(_E2BIG)
        self._put(address, self._argument + b"\0")
        self._put(block + 4, struct.pack("<I", len(self._argument)))
        return 0

    def _heap_info(self, block: int) -> int:
        """SYS_HEAPINFO. The heap and the stack share all RAM behind the image."""
        free = self._memory.image_end + 15 & -16
        self._put(self._words(block, 1)[0], struct.pack("<4I", free, RAM_END, RAM_END, free))
        return 0

    def _elapsed(self, block: int) -> int:
        now = self._state.nanoseconds
        self._put(block, struct.pack("<2I", now & WORD, now >> 32 & WORD))
        return 0

    def _exit(self, reason: int, status: int) -> int:
        self._state.exit_status = status & 0xFF if reason == _APPLICATION_EXIT else 1
        return 0
